"""Replacing a model file and its `.ckp` file in one step, although a rename takes only one file.

The finished drafts are moved into a hidden folder beside the old files. Then both names become links that lead,
through one more link, to the old content. Turning that link switches both at once, and the names are made plain files
again. So at every moment any program finds a matching pair under the two names.

Where links are not to be had, the `.ckp` file is renamed first and the model second. If the writer dies in between,
a digest in the hidden folder shows that the model in there belongs to the `.ckp` file outside.

Only a writer tidies up, and writers take turns, so nothing disturbs a process that is saving. Names that lead to
different folders, or to a pipe, get their content one after the other.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from cntk._base.atomic import (
    atomic_write,
    copy_access,
    drafting,
    is_stream,
    real_path,
    replace,
    synced,
    taking_turns,
    with_room,
)

Writer = Callable[[BinaryIO], None]

_HAS_LINKS = os.name == "posix"
_MOST_LINKS = 40


class FilePair:
    """The two files of the checkpoint at `path`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._names = {"model": _followed(Path(path)), "state": _followed(Path(f"{self._path}.ckp"))}
        self._stage = with_room(self._names["model"].parent) / f".{self._names['model'].name}.saving"

    def locate(self) -> tuple[Path, Path]:
        """Where to read the model and the state."""
        return self._stranded_model() or Path(self._path), Path(f"{self._path}.ckp")

    def replace(self, write_model: Writer, write_state: Writer) -> None:
        """Have the two functions write the new content, and put it in place."""
        model, state = self._names.values()
        if model.is_dir() or state.is_dir():
            raise IsADirectoryError(f"A checkpoint cannot be saved as '{self._path}', which is a folder.")
        try:
            if is_stream(model) or is_stream(state) or real_path(model.parent) != real_path(state.parent):
                with atomic_write(model) as model_file, atomic_write(state) as state_file:
                    write_model(model_file)
                    write_state(state_file)
                return
            with drafting(self._stage) as draft:
                drafts = {part: draft.with_name(part) for part in self._names}
                for part, write in ("model", write_model), ("state", write_state):
                    with synced(drafts[part]) as file:
                        write(file)
                with taking_turns(model):
                    self._switch(drafts)
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, self._path) from error

    def _switch(self, drafts: dict[str, Path]) -> None:
        try:
            self._tidy()
            (self._stage / "new").mkdir(parents=True)
            for part, draft in drafts.items():
                copy_access(self._names[part if self._names[part].exists() else "model"], draft)
                replace(draft, self._stage / "new" / part)
            if _HAS_LINKS and self._make_links():
                self._switch_links()
            else:
                self._rename_state()
            self._tidy()
        except BaseException:
            with contextlib.suppress(OSError):
                self._tidy()
            raise

    def tidy(self) -> None:
        """Make the pair that `locate` finds two plain files under their names, and remove the hidden folder."""
        if self._stage.exists():
            with taking_turns(self._names["model"]):
                self._tidy()

    def _tidy(self) -> None:
        if not self._stage.exists():
            return
        if stranded := self._stranded_model():
            replace(stranded, self._names["model"])
        for part, name in self._names.items():
            if not name.is_symlink() or os.readlink(name) != self._link_text(part):
                continue
            if name.exists():
                twin = self._stage / "twin"
                twin.unlink(missing_ok=True)
                os.link(os.path.realpath(name), twin)
                os.replace(twin, name)
            else:
                name.unlink()
        _sync(self._stage.parent)
        shutil.rmtree(self._stage)

    def _link_text(self, part: str) -> str:
        return f"{self._stage.name}/current/{part}"

    def _make_links(self) -> bool:
        """Prepare every link inside the hidden folder. False if the file system refuses one."""
        stage = self._stage
        try:
            (stage / "old").mkdir()
            os.link(stage / "new" / "model", stage / "twin")
            os.symlink("old", stage / "current")
            os.symlink("new", stage / "next")
            for part, name in self._names.items():
                os.symlink(self._link_text(part), stage / f"{part}-link")
                if name.exists():
                    os.link(os.path.realpath(name), stage / "old" / part)
        except OSError:
            return False
        return True

    def _switch_links(self) -> None:
        stage = self._stage
        _sync(stage / "new", stage / "old", stage)
        for part, name in self._names.items():
            os.replace(stage / f"{part}-link", name)
        _sync(stage.parent)
        os.replace(stage / "next", stage / "current")
        _sync(stage)

    def _rename_state(self) -> None:
        """From here on the new pair counts. `tidy` brings the model after it."""
        new, model = self._stage / "new", self._names["model"]
        if model.exists() and model.stat().st_size:
            replace(model, model)  # If Windows will not let go of it, that shows while the old pair is still whole.
        with synced(new / "digest") as file:
            file.write(_digest(new / "state"))
        _sync(new, self._stage)
        replace(new / "state", self._names["state"])

    def _stranded_model(self) -> Path | None:
        new = self._stage / "new"
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            is_half_done = (new / "model").exists() and not (new / "state").exists()
            if is_half_done and (new / "digest").read_bytes() == _digest(self._names["state"]):
                return new / "model"
        return None


def _followed(name: Path) -> Path:
    """Where the user's links lead. Those into the hidden folder are not followed."""
    with contextlib.suppress(OSError):
        for _ in range(_MOST_LINKS):
            if is_stream(name) or (link := name.readlink()).match(".*.saving/current/*"):
                break
            name = name.parent / link
    return name


def _digest(path: Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _sync(*folders: Path) -> None:
    """Keep changes to folders in order across a power cut, where the system offers that."""
    for folder in folders:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

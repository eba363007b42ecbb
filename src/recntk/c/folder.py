"""A compiled model's folder: replacing it in one step, and opening it again."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cntk._base.atomic import copy_access, drafting, taking_turns
from recntk.c.standalone import CompiledModel, library_name

MANIFEST = "compiled.json"
FORMAT = 1
NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_]{0,63}"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The description of the model in `folder`."""
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(f"{folder} is not a compiled model: it has no {MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
        version, name, files = manifest["format"], manifest["name"], manifest["files"]
        if not re.fullmatch(NAME_PATTERN, name) or not isinstance(files, list):
            raise ValueError("its name or its files are wrong")
        CompiledModel(manifest, path)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this version of ReCNTK reads format {FORMAT}")
    return manifest


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Give an empty draft that takes the place of `folder` once the block has ended without an error.

    `folder` must be new, empty or a compiled model. Files that the user added to it move along.
    """
    target = Path(os.path.realpath(folder))
    old = target.with_name(f".{target.name[:60]}.replaced")
    with drafting(folder) as draft:
        with taking_turns(target):
            _clear_up(old, target, draft.with_name("killed"))
            _added_files(folder)
        draft.mkdir()
        yield draft
        with taking_turns(target):
            _clear_up(old, target, draft.with_name("killed since"))
            if clashes := [name for name in _added_files(folder) if os.path.lexists(draft / name)]:
                raise ValueError(f"{folder / clashes[0]} is not from an earlier compile, and would be overwritten")
            for path in (*draft.iterdir(), draft):
                copy_access(target / path.relative_to(draft), path)
            was_current = target.exists() and target.samefile(".")
            try:
                if target.exists():
                    target.rename(old)
                draft.rename(target)
            finally:
                _clear_up(old, target, draft.with_name("replaced"))
                if was_current:
                    os.chdir(target)


def _added_files(folder: Path) -> list[str]:
    """The names in a folder that no compile wrote."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} exists and is not a compiled model; choose a new or empty folder")
    generated = [MANIFEST, *read_manifest(folder)["files"]]
    return [path.name for path in folder.iterdir() if path.name not in generated]


def _clear_up(old: Path, target: Path, trash: Path) -> None:
    """End a replacement, also one that was killed: put the old folder back, or hand the user's files on from it."""
    if old.exists() and not target.exists():
        old.rename(target)
    elif old.exists():
        for name in _added_files(old):
            if os.path.lexists(target / name):
                raise ValueError(
                    f"an interrupted compile left {old / name}, and {target / name} exists too; remove one"
                )
            (old / name).rename(target / name)
        old.rename(trash)


def load(folder: str | os.PathLike[str]) -> CompiledModel:
    """Open a folder that was compiled for this computer. Each call gives a model with a state of its own.

    This runs the folder's native library, so open only folders that you trust.
    """
    manifest = read_manifest(Path(folder))
    library = Path(folder, library_name(manifest["name"]))
    if not library.is_file():
        raise ValueError(f"{folder} was compiled for {manifest['target']} and has no {library.name} to run here")
    # A process loads each path once, so only a copy has its own state and sees a later compile.
    private = Path(tempfile.mkdtemp(prefix="recntk-"))
    model = CompiledModel(manifest, private / library.name)
    weakref.finalize(model, shutil.rmtree, private, ignore_errors=True)
    shutil.copy(library, private)
    return model

"""A compiled model's folder: what is reported of it, and replacing it in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cntk._base.atomic import copy_access, drafting, real_path, replace, taking_turns, with_room
from recntk.formats.compiled import MANIFEST, read_manifest


@dataclass(frozen=True)
class Compilation:
    """What `compile_model` made and measured.

    Attributes:
        folder: The folder that was written.
        name: The prefix of its files and C names.
        library: The built library, in that folder.
        inputs: Each input's shape in one call, by name.
        outputs: Each output's shape in one call, by name.
        is_recurrent: Whether a call takes one frame of a sequence, and keeps state for the next.
        flash_bytes: The size of the code and the weights, without libm.
        ram_bytes: The size of its static arrays, without the stack and the caller's inputs and outputs.
        errors: The largest error as a share of an output's largest value, for "host" and for the emulator if it ran.
            Empty without `check`.
        layer_seconds: With `profile`, each layer's name and its time in one prediction on the host.
        float_layers: For a quantized model, the layers that still compute in floats. Otherwise None.
        calibrated: With `int8`, the first output of the float model and that of the build, as a row for each
            calibration sample, or each frame if the output is a sequence. Otherwise None.
    """

    folder: Path
    name: str
    library: Path
    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    is_recurrent: bool
    flash_bytes: int
    ram_bytes: int
    errors: dict[str, float]
    layer_seconds: list[tuple[str, float]]
    float_layers: list[str] | None = None
    calibrated: tuple[np.ndarray, np.ndarray] | None = None


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Give an empty draft that takes the place of `folder` once the block has ended without an error.

    `folder` must be new, empty or a compiled model. Files that the user added to it move along.
    """
    real = real_path(folder)
    target = with_room(real.parent) / real.name
    old = target.with_name(f".{target.name[:60]}.replaced")
    with drafting(folder) as draft:
        with taking_turns(target):
            _clear_up(old, target, draft.with_name("killed"))
            _added_files(folder)
        if sys.platform == "win32":  # No compiler can be started in a folder with a long path.
            with tempfile.TemporaryDirectory(prefix="recntk-") as nearby:
                yield Path(nearby)
                shutil.copytree(nearby, draft)
        else:
            draft.mkdir()
            yield draft
        with taking_turns(target):
            _clear_up(old, target, draft.with_name("killed since"))
            if clashes := [name for name in _added_files(folder) if os.path.lexists(draft / name)]:
                raise ValueError(f"{folder / clashes[0]} is not from an earlier compile, and would be overwritten")
            for path in (*draft.rglob("*"), draft):
                copy_access(target / path.relative_to(draft), path)
            was_current = target.exists() and target.samefile(".")
            try:
                if was_current:
                    os.chdir(real.parent)  # Windows does not rename a process's current folder.
                if target.exists():
                    replace(target, old)
                replace(draft, target)
            finally:
                _clear_up(old, target, draft.with_name("replaced"))
                if was_current:
                    os.chdir(real)


def files_in(folder: Path) -> list[str]:
    """The path of all that is in a folder, at any depth."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _added_files(folder: Path) -> list[str]:
    """The paths in a folder, and in the folders that a compile made there, that no compile wrote."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} exists and is not a compiled model; choose a new or empty folder")
    generated = [MANIFEST, *read_manifest(folder)["files"]]
    added, places = [], [folder]
    while places:
        for path in places.pop().iterdir():
            if (name := path.relative_to(folder).as_posix()) not in generated:
                added.append(name)
            elif path.is_dir() and not path.is_symlink():
                places.append(path)
    return added


def _clear_up(old: Path, target: Path, trash: Path) -> None:
    """End a replacement, also one that was killed: put the old folder back, or hand the user's files on from it."""
    if old.exists() and not target.exists():
        replace(old, target)
    elif old.exists():
        for name in _added_files(old):
            if os.path.lexists(target / name):
                raise ValueError(
                    f"an interrupted compile left {old / name}, and {target / name} exists too; remove one"
                )
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (old / name).rename(target / name)
        replace(old, trash)

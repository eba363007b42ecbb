"""A compiled model's folder: replacing it in one step, and opening it again."""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
    generated = [MANIFEST]
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        if not (target / MANIFEST).is_file():
            raise ValueError(f"{folder} exists and is not a compiled model; choose a new or empty folder")
        generated += read_manifest(folder)["files"]
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    draft.mkdir()
    try:
        yield draft
        if not target.exists():
            draft.rename(target)
            return
        added = [path.name for path in target.iterdir() if path.name not in generated]
        if clashes := [name for name in added if os.path.lexists(draft / name)]:
            raise ValueError(f"{folder / clashes[0]} is not from an earlier compile, and would be overwritten")
        shutil.copymode(target, draft)
        was_current, old = target.samefile("."), target.rename(draft.with_suffix(".old"))
        try:
            draft.rename(target)
        except BaseException:
            old.rename(target)
            raise
        if was_current:
            os.chdir(target)
        for name in added:
            (old / name).rename(target / name)
        shutil.rmtree(old)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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

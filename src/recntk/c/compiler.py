"""`compile_model`: checks its arguments, and has the folder built as a draft. ONNX is imported only when it runs."""

from __future__ import annotations

import keyword
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from recntk.c.build.folder import replacing
from recntk.c.build.toolchain import TARGETS
from recntk.c.results import Compilation
from recntk.formats.compiled import NAME_PATTERN

if TYPE_CHECKING:
    from onnx import ModelProto

_TAKEN_NAMES = {"c", "m", "main", "numpy", "stdio", "stdlib", "stddef", "stdint", "features", "limits", "float"}
_TAKEN_NAMES |= {"all", "clean", "help", "install", "package", "alloca", "endian", "malloc", "strings"}


def _is_usable(name: str) -> bool:
    """Whether `name` is an identifier that hides no Python module, C header, library or build target."""
    taken = name.lower() in _TAKEN_NAMES or name in sys.stdlib_module_names or keyword.iskeyword(name)
    return bool(re.fullmatch(NAME_PATTERN, name)) and not taken


def _default_name(path: str | None) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(path or "").stem)[:56].strip("_")
    return stem if _is_usable(stem) else f"model_{stem}".strip("_")


def compile_model(
    model: ModelProto | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    target: str = "host",
    name: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None = None,
    nodes: Sequence[str] = (),
    profile: bool = False,
    check: bool = True,
    progress: Callable[[str], None] = lambda stage: None,
) -> Compilation:
    """Compile a CNTK, ONNX or Paddle model to C and build it for `target`, in the folder `output`.

    `name` prefixes the files and the C names. `input_shapes` gives the sizes of an input's last axes, by name if there
    are several inputs. `nodes` names layers of a CNTK model to compute in place of its predictions. `profile` builds
    timers into the library. With `check`, a build that disagrees with the source is an error. `progress` hears of each
    stage. After an error, `output` is as it was.
    """
    if target not in TARGETS:
        raise ValueError(f"there is no target {target!r}; the targets are {', '.join(TARGETS)}")
    if name is not None and not _is_usable(name):
        raise ValueError(f"the name {name!r} must be letters, digits and underscores, and not a C or Python library's")
    try:
        from recntk.c.building import Build
        from recntk.c.opening import open_model
    except ModuleNotFoundError as error:
        advice = "In your copy of ReCNTK, run: pip install '.[onnx]'"
        raise ImportError(f"Compiling needs the package {error.name!r}. {advice}") from error
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    progress("Reading the model")
    source = open_model(model, [nodes] if isinstance(nodes, str) else nodes, check)
    with replacing(Path(output)) as draft, tempfile.TemporaryDirectory(prefix="recntk-") as work:
        try:
            build = Build(source, name or _default_name(path), TARGETS[target], input_shapes, profile)
            return build.run(draft, Path(work), Path(output), check, progress)
        except (ValueError, RuntimeError) as error:
            kind = ValueError if isinstance(error, ValueError) else RuntimeError
            raise kind(f"{path or 'the model'}: {error}") from error

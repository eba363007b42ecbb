"""Finding a model's graph and weights from a folder or from either of its files."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

_FLUID_GRAPHS = ("__model__", "model")
_FLUID_WEIGHTS = ("__params__", "params")
_OTHER_FILES = {
    ".pdparams": "a training checkpoint, which has no graph",
    ".pdopt": "an optimizer's state, which has no graph",
    ".nb": "a Paddle Lite model",
}


@dataclass(frozen=True)
class ModelFiles:
    """Where a Paddle model is kept."""

    graph: Path
    weights: Path | None
    """The file with all the parameters, or None if each has a file of its own beside the graph."""

    @property
    def format(self) -> str:
        """The name of the graph's format."""
        return "PIR" if is_json(self.graph) else "ProgramDesc"


def _start(path: Path) -> str:
    with open(path, "rb") as file:
        start = file.read(4096)
    return start.decode(json.detect_encoding(start), "replace")


def is_json(path: Path) -> bool:
    """Whether a graph is PIR's JSON rather than a ProgramDesc."""
    return bool(re.match(r'\s*{\s*"', _start(path)))


def _is_pir(path: Path) -> bool:
    is_named = path.suffix.lower() == ".json" and path.is_file()
    return is_named and ('"base_code"' in _start(path) or path.with_suffix(".pdiparams").exists())


def is_paddle(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is meant as a Paddle model. Any folder is taken for one."""
    path = Path(path)
    named = path.name in ("__model__", "__params__") or path.suffix in (".pdmodel", ".pdiparams", *_OTHER_FILES)
    if path.suffix.lower() == ".json" and path.is_file():
        return is_json(path) or _is_pir(path)
    return named or path.is_dir() or (not path.exists() and bool(_graphs_named(path)))


def _graphs_named(prefix: Path) -> list[Path]:
    return [path for suffix in (".json", ".pdmodel") if (path := Path(f"{prefix}{suffix}")).is_file()]


def graphs_in(folder: Path) -> list[Path]:
    """The Paddle graphs in a folder, with the newest format first."""
    found = [*filter(_is_pir, sorted(folder.iterdir())), *sorted(folder.glob("*.pdmodel"))]
    found = [path for path in found if not path.name.startswith("._")]
    return found or [folder / name for name in _FLUID_GRAPHS if (folder / name).is_file()][:1]


def _graph_in(folder: Path) -> Path:
    found = graphs_in(folder)
    if not found:
        raise ValueError(f"{folder} holds no Paddle model: expected __model__, NAME.pdmodel or NAME.json.")
    if len({path.stem for path in found}) > 1:
        raise ValueError(f"{folder} holds several models; name one of {', '.join(path.name for path in found)}.")
    return found[0]


def locate(
    path: str | os.PathLike[str], model_filename: str | None = None, params_filename: str | None = None
) -> ModelFiles:
    """The files of the model at `path`: a folder, one of the files, or their name without its suffix."""
    path = Path(path)
    if path.suffix in _OTHER_FILES and not path.is_dir():
        raise ValueError(f"{path} is {_OTHER_FILES[path.suffix]}. Save an inference model with paddle.jit.save.")
    if model_filename:
        graph = path / model_filename
    elif path.is_dir():
        graph = _graph_in(path)
    elif path.name == "__params__":
        graph = path.with_name("__model__")
    elif path.suffix == ".pdiparams":
        graph = next(iter(_graphs_named(path.with_suffix(""))), path.with_suffix(".pdmodel"))
    else:
        graph = path if path.exists() else next(iter(_graphs_named(path)), path)
    if not graph.is_file():
        raise FileNotFoundError(f"{graph} does not exist, or is not a file.")
    if params_filename:
        weights = (path if path.is_dir() else graph.parent) / params_filename
        if not weights.is_file():
            raise FileNotFoundError(f"{weights} does not exist, or is not a file.")
        return ModelFiles(graph, weights)
    candidates = [graph.with_suffix(".pdiparams"), *map(graph.with_name, _FLUID_WEIGHTS)]
    return ModelFiles(graph, next(filter(Path.is_file, candidates), None))

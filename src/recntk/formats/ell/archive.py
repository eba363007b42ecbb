"""An .ell file as records. It is JSON, in which each object has a `_type`. Versions are told by the keys alone."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from cntk._base.text import read_text

MOST_BYTES = 1 << 30
MOST_ELEMENTS = 1 << 28
"""The limit on what a node gives for one sample, and so on any size."""


class Record(dict[str, Any]):
    """An object of the file. A key that comes twice, as a GRU's `activation` does, is the second time `KEY 2`."""

    def __missing__(self, key: str) -> NoReturn:
        raise ValueError(f"it lacks {key!r}")

    @property
    def kind(self) -> str:
        """The type without its parameters, as in `GRUNode`."""
        return self["_type"].partition("<")[0]

    def count(self, key: str, least: int = 1) -> int:
        """A whole number."""
        return _checked(self[key], key, least)

    def counts(self, key: str, least: int = 1) -> tuple[int, ...]:
        """A list of up to 8 whole numbers."""
        if not isinstance(self[key], list) or len(self[key]) > 8:
            raise ValueError(f"its {key} is no list of up to 8 sizes")
        return tuple(_checked(value, key, least) for value in self[key])

    def number(self, key: str, default: float | None = None) -> float:
        """Any number."""
        return float(self[key] if default is None else self.get(key, default))

    def array(self, key: str, *shape: int) -> np.ndarray:
        """A list of numbers as float32, flat or in a shape."""
        return shaped(_floats(self[key]), key, *shape)


def _checked(value: Any, key: str, least: int) -> int:
    if type(value) is not int or not least <= value <= MOST_ELEMENTS:
        raise ValueError(f"its {key} must be whole and from {least} to {MOST_ELEMENTS}, and is {str(value)[:40]!r}")
    return value


def _floats(values: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32).ravel()


def shaped(values: np.ndarray, title: str, *shape: int) -> np.ndarray:
    """Numbers of the file in a shape, which they must fill."""
    if shape and values.size != math.prod(shape):
        raise ValueError(f"its {title} has {values.size} numbers where {' x '.join(map(str, shape))} are needed")
    return values.reshape(shape or -1)


def _record(pairs: list[tuple[str, Any]]) -> Record:
    """Weights become arrays at once, since Python's floats are eight times as large."""
    record = Record()
    for key, value in pairs:
        record[f"{key} 2" if key in record else key] = _floats(value) if key in ("weights_values", "values") else value
    return record


def read_archive(path: Path) -> Record:
    """The root of a file, which is a map from inputs to outputs."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it has more than {MOST_BYTES} bytes")
    text = read_text(path)
    if text.startswith("version https://git-lfs"):
        raise ValueError("it is only a pointer of Git LFS; get the model with `git lfs pull`")
    try:
        root = json.loads(text, object_pairs_hook=_record)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is cut off or is not JSON: {error}") from None
    if not isinstance(root, Record) or not {"model", "outputElements"} <= root.keys():
        raise ValueError("it holds no ELL map, which has a `model` and its `outputElements`")
    return root


def properties(record: Record) -> dict[str, Any]:
    """The metadata of a node."""
    return {entry["k"]: entry["v"].get("value") for entry in record.get("metadata", {}).get("data", ())}

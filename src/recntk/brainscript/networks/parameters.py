"""The first values of parameters: random ones as CNTK draws them, constants, and matrices in text."""

from __future__ import annotations

import functools
import math
from collections import Counter

import numpy as np

from cntk._base.shapes import DType, Shape
from cntk._base.text import quoted
from cntk._graph.initializers import initial_value
from recntk.brainscript.networks.nodes import PARAMETER, Node, shape_text

_SCALED = {"uniform": ("uniform1", 0.05), "gaussian": ("heNormal", 0.2 / math.sqrt(2))}
"""BrainScript's own distributions, as multiples of Python's."""
RANDOM = (*_SCALED, "normal", "xavier", "glorotUniform", "glorotNormal", "heUniform", "heNormal", "TruncNormal")

_seeds: Counter[str] = Counter()


def reset_seeds() -> None:
    """Count the seeds of parameters from 1 again, as a new process does."""
    _seeds.clear()


def next_seed(language: str) -> int:
    """The seed of the next random parameter. Each language counts its own."""
    _seeds[language] += 1
    return _seeds[language]


def constant(value: float, shape: Shape = (1,), rate: float = 0.0) -> Node:
    """A parameter that starts with one number everywhere, and by default keeps it."""
    fill = functools.partial(initial_value, {"initializerType": "constant", "value": value})
    return Node(PARAMETER, [], {"shape": shape, "rate": rate}, initial=fill)


def random(shape: Shape, rate: float, kind: str, scale: float, seed: int, ranks: tuple[int, int] = (0, 1)) -> Node:
    """A parameter from one of the `RANDOM` distributions. `ranks` counts the axes of its filter and of its output."""
    kind, factor = _SCALED.get(kind, (kind, 1.0))
    drawn = {"initializerType": kind, "scale": factor * float(np.float32(scale)), "randomSeed": seed}
    draw = functools.partial(initial_value, drawn | {"filterRank": ranks[0], "outputRank": ranks[1]})
    return Node(PARAMETER, [], {"shape": shape, "rate": rate}, initial=draw)


def _bilinear(shape: Shape, dtype: DType) -> np.ndarray:
    height, width = (1, 1, *shape)[-2:]
    return initial_value({"initializerType": "bilinear", "kernelWidth": width, "kernelHeight": height}, shape, dtype)


def bilinear(shape: Shape, rate: float) -> Node:
    """A kernel that enlarges each channel by interpolation."""
    return Node(PARAMETER, [], {"shape": shape, "rate": rate}, initial=_bilinear)


def from_text(shape: Shape, rate: float, text: str, origin: str) -> Node:
    """A parameter from a matrix with a row on each line. Its size fills in what the shape leaves open."""
    rows: list[np.ndarray] = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            row = np.array(line.split(), np.float64)
        except ValueError:
            raise ValueError(f"line {number} of {origin} is not numbers between blanks: {quoted(line)}") from None
        if rows and len(row) not in (0, len(rows[0])):
            raise ValueError(f"line {number} of {origin} has {len(row)} numbers, and the first has {len(rows[0])}")
        rows += [row] * bool(len(row))
    matrix = np.array(rows, ndmin=2).T
    columns, height = matrix.shape
    if shape == (0,) and columns > 1:
        shape = (0, 0)
    known = math.prod(size for size in shape[:-1] if size)
    shape = (*(size or columns // known for size in shape[:-1]), shape[-1] or height)
    if not matrix.size or math.prod(shape) != matrix.size:
        raise ValueError(f"{origin} has {height} rows of {columns}, which do not fill the shape {shape_text(shape)}")
    return Node(PARAMETER, [], {"shape": shape, "rate": rate, "value": matrix.ravel()})

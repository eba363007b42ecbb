"""Computing ONNX nodes while the graph is built, so that shape arithmetic and rearranged weights leave no nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_GROWTH = 1 << 16
"""A node whose result has this many more elements than its operands is left for run time."""
FOLDING_ROOM = 1 << 25
"""How many elements may be computed in all, apart from rearranged weights."""


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any, steps: Any = None) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for k, axis in enumerate(axes):
        index[axis] = slice(starts[k], ends[k], None if steps is None else steps[k])
    return x[tuple(index)]


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind not in "iu" else np.sign(x) * np.sign(y) * (abs(x) // abs(y))


MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, indices, axis=0: np.take(x, indices.astype(np.int64), axis),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Slice": _slice,
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Tile": lambda x, repeats: np.tile(x, tuple(repeats)),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
"""Ops that only move elements, and so also work on sizes that are known by name alone."""

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Neg": np.negative, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Min": np.minimum, "Max": np.maximum, "Equal": np.equal, "Less": np.less,
    "Greater": np.greater, "Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or, "Where": np.where,
    "Range": np.arange, "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Cast": lambda x, to: x,
}  # fmt: skip
"""The caller gives each result its element type."""


def is_worth_folding(shape: tuple[Any, ...], operands: list[np.ndarray], room: int) -> bool:
    """Whether a result of `shape` is known to fit the room, and not to be much larger than its operands."""
    fixed = all(isinstance(size, int) for size in shape)
    return fixed and math.prod(shape) <= min(sum(operand.size for operand in operands) + MAX_GROWTH, room)

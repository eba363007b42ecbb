"""Computing ONNX nodes while the graph is built, so that shape arithmetic and rearranged weights leave no nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np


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

FOLDS: dict[str, Callable[..., Any]] = MOVES | {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Neg": np.negative, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Equal": np.equal, "Less": np.less, "Greater": np.greater, "Where": np.where,
    "Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or, "Range": np.arange, "Exp": np.exp,
    "Log": np.log, "Reciprocal": np.reciprocal,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Cast": lambda x, to: x,
}  # fmt: skip

REARRANGEMENTS = {"Cast", "Concat", "Reshape", "Transpose", "Unsqueeze"}
"""Ops whose result has each element of the operands once, so that a weight can be trained in either form."""


def compute(op: str, arrays: Sequence[np.ndarray], attributes: Mapping[str, Any], dtype: Any) -> np.ndarray:
    """The result of one of `FOLDS`, in its element type. It is a view where NumPy gives one."""
    with np.errstate(all="ignore"):
        result = FOLDS[op](*arrays, **attributes)
        return np.asarray(result, object) if dtype is object else np.asarray(result).astype(dtype, copy=False)

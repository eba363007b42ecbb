"""SciPy as of 1.2, apart from its image functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from recntk.launcher.rows import Function, Note


def squeezed(distance: Function, note: Note, u: Any, v: Any, *args: Any, **more: Any) -> Any:
    """The distance between vectors that may have further axes of size 1."""
    if np.ndim(u) != 1 or np.ndim(v) != 1:
        note()
    return distance(np.atleast_1d(np.squeeze(u)), np.atleast_1d(np.squeeze(v)), *args, **more)


def minimize(function: Function, note: Note, fun: Function, x0: Any, *args: Any, **more: Any) -> Any:
    """Start from an array of any shape. With L-BFGS-B, the least value has the shape that `fun` gave it."""
    shape: tuple[int, ...] = ()

    def watched(*point: Any) -> Any:
        nonlocal shape
        value = fun(*point)
        shape = np.shape(value[0] if isinstance(value, tuple | list) else value)
        return value

    result = function(watched, np.ravel(x0), *args, **more)
    keeps_shape = shape and hasattr(result.get("hess_inv"), "sk")
    if keeps_shape:
        result.fun = np.reshape(result.fun, shape)
    if keeps_shape or np.ndim(x0) > 1:
        note()
    return result


def mode(function: Function, note: Note, a: Any, *args: Any, **more: Any) -> Any:
    """Keep the axis along which the most common value is found."""
    if "keepdims" in more:
        return function(a, *args, **more)
    note()
    return function(
        np.ravel(a) if more.get("axis", args[0] if args else 0) is None else a, *args, **more, keepdims=True
    )


def itemfreq(a: Any) -> np.ndarray:
    """A row for each value, with its count."""
    return np.column_stack(np.unique(a, return_counts=True))

"""Ops of the betas and of the preview of 2016. Each warns when it is called."""

from typing import Any

import numpy as np

from cntk._base.deprecation import renamed, warn_older
from cntk._graph.variables import Variable
from cntk.ops import sequence
from cntk.ops._structure import placeholder, reconcile_dynamic_axes

__all__ = ["input_numpy", "placeholder_variable", "reconcile_dynamic_axis"]

placeholder_variable = renamed("placeholder_variable", "cntk.placeholder", placeholder)
reconcile_dynamic_axis = renamed("reconcile_dynamic_axis", "cntk.reconcile_dynamic_axes", reconcile_dynamic_axes)


def input_numpy(
    value: Any, alias: Any = None, has_dynamic_axis: Any = None, name: str | None = None, dynamic_axis: Any = None
) -> Variable:
    """The preview's input, which brings its own data to `cntk.eval(node)`. Use `input_variable` and `node.eval(data)`.

    Args:
        value: A list of samples, or of sequences if there is a dynamic axis.
        alias: The input's name, unless `name` is given.
        has_dynamic_axis: Whether the items of `value` are sequences.
        name: The input's name.
        dynamic_axis: Anything true means the same as `has_dynamic_axis`.
    """
    warn_older("input_numpy", "cntk.input_variable and node.eval(data)")
    items = [np.asarray(item, np.float32) for item in value]
    sequences = items if has_dynamic_axis or dynamic_axis else [item[None] for item in items]
    if len({item.shape[1:] for item in sequences}) != 1:
        raise ValueError(f"input_numpy needs samples of one shape, got {sorted({item.shape for item in items})}.")
    variable: Any = sequence.input_variable(sequences[0].shape[1:], np.float32, name=name or alias or "")
    variable._attached = sequences
    return variable

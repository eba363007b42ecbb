"""The preview of 2016, which wrote configuration files for a separate program. Small evaluations still work."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from cntk import ops
from cntk._graph.variables import Variable
from cntk._older.warning import warn_older


def _gone(name: str, advice: str) -> Callable[..., NoReturn]:
    def gone(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is from the CNTK preview of 2016 and has no counterpart. {advice}")

    gone.__name__, gone.__doc__ = name, f"Raise NotImplementedError. {advice}"
    return gone


LocalExecutionContext = _gone(
    "LocalExecutionContext", "Train with cntk.Trainer or loss.train(...), and evaluate with model.eval(data)."
)
SGDParams = _gone("SGDParams", "Give a learner such as cntk.sgd or cntk.momentum_sgd to a cntk.Trainer.")
CNTKTextFormatReader = _gone("CNTKTextFormatReader", "Use cntk.io.MinibatchSource(cntk.io.CTFDeserializer(...)).")


def input_numpy(
    value: Any, alias: Any = None, has_dynamic_axis: Any = None, name: str | None = None, dynamic_axis: Any = None
) -> Variable:
    """An input that brings its data to `cntk.eval`: a list of samples, or of sequences if it has a dynamic axis."""
    warn_older("input_numpy", "cntk.input_variable and node.eval(data)")
    items = [np.asarray(item, np.float32) for item in value]
    sequences = items if has_dynamic_axis or dynamic_axis else [item[None] for item in items]
    if len({item.shape[1:] for item in sequences}) != 1:
        raise ValueError(f"input_numpy needs samples of one shape, got {sorted({item.shape for item in items})}.")
    variable: Any = ops.sequence.input_variable(sequences[0].shape[1:], np.float32, name=name or alias or "")
    variable._attached = sequences
    return variable


class CallableEval(ModuleType):
    """The class of the package `cntk.eval`, whose name was once that of a function."""

    def __call__(self, node: Any) -> list[np.ndarray]:
        """The value of a node over constants and `input_numpy`: an array for each sequence, its steps first."""
        warn_older("cntk.eval(node)", "node.eval()")
        function = ops.combine(node)
        value = function.eval({each: each._attached for each in function.arguments if hasattr(each, "_attached")})
        if function.output.has_sequence_axis():
            return value
        return [item[None] for item in value] if function.output.dynamic_axes else [value[None]]

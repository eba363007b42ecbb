"""Measuring a model on test data."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from cntk._base.borrowed import borrowed
from cntk._base.deprecation import warn_older
from cntk.eval import evaluator
from cntk.eval.evaluator import Evaluator
from cntk.ops import combine

__all__ = ["Evaluator", "evaluator"]
__getattr__ = borrowed(globals(), "MinibatchData sanitize_function sanitize_var_map typemap use_default_device")


class _Callable(ModuleType):
    """In the preview of 2016, `cntk.eval` was a function."""

    def __call__(self, node: Any) -> list[np.ndarray]:
        """The value of a node over constants and `input_numpy`: an array for each sequence, its steps first."""
        warn_older("cntk.eval(node)", "node.eval()")
        function = combine(node)
        value = function.eval({each: each._attached for each in function.arguments if hasattr(each, "_attached")})
        if function.output.has_sequence_axis():
            return value
        return [item[None] for item in value] if function.output.dynamic_axes else [value[None]]


sys.modules[__name__].__class__ = _Callable

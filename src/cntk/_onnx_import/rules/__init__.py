"""A rule for each ONNX op, a file for each family. Importing this package fills the table."""

from cntk._onnx_import.rules import (
    control,
    elementwise,
    indexing,
    linear,
    normalization,
    quantization,
    recurrence,
    reductions,
    sampling,
    shaping,
    spatial,
)
from cntk._onnx_import.rules.table import RULES, OnnxNode

__all__ = [
    "RULES",
    "OnnxNode",
    "control",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "quantization",
    "recurrence",
    "reductions",
    "sampling",
    "shaping",
    "spatial",
]

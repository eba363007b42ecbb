"""The ops in which quantizers join a float op with the scales and zero points of its operands and its result."""

from __future__ import annotations

from typing import NamedTuple


class Quantized(NamedTuple):
    """Where such an op has its inputs. A scale and a zero point follow each operand."""

    op: str
    """The op that it stands for."""
    operands: slice
    result: int
    """The place of the result's scale, which its zero point follows."""
    plain: int = 0
    """How many inputs at the start are not quantized."""


_ONE, _TWO = slice(0, 1), slice(0, 4, 3)
QUANTIZED = {
    **{f"com.microsoft.QLinear{op}": Quantized(op, _TWO, 6) for op in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{op}": Quantized(op, _ONE, 3)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    "com.microsoft.QLinearConcat": Quantized("Concat", slice(2, None, 3), 0),
    "com.microsoft.QLinearWhere": Quantized("Where", slice(1, 5, 3), 7, plain=1),
    "com.microsoft.QGemm": Quantized("Gemm", _TWO, 7),
}
"""Those that ONNX Runtime adds to the standard's."""

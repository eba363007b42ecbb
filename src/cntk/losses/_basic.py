"""The losses that compare a prediction with its target, sample by sample."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._base.axes import ALL_STATIC, Axis, stored_axis
from cntk._function.function import Function
from cntk._graph.variables import Variable, scalar
from cntk.ops._arithmetic import times_transpose
from cntk.ops._build import Operand, apply, as_operands, block, broadcast_op
from cntk.ops._elementary import log, square
from cntk.ops._reductions import reduce_elements, reduce_sum

__all__ = [
    "binary_cross_entropy", "cosine_distance", "cosine_distance_with_negative_samples", "cross_entropy_with_softmax",
    "fmeasure", "squared_error", "weighted_binary_cross_entropy",
]  # fmt: skip

_MARGIN = np.float32(1e-6)
"""Keeps the logarithms in `binary_cross_entropy` finite."""


def cross_entropy_with_softmax(
    output_vector: Operand, target_vector: Operand, axis: Any = -1, name: str = ""
) -> Function:
    """The cross entropy between the targets and the softmax of the scores, along an axis that is kept with size 1."""
    stored = stored_axis(axis)

    def body(scores: Variable, labels: Variable) -> Function:
        is_last = stored == Axis(0)
        earned = times_transpose(scores, labels) if is_last else reduce_elements(labels * scores, "Sum", stored)
        return reduce_elements(scores, "LogSum", stored) - earned

    return block("CrossEntropyWithSoftmax", body, [output_vector, target_vector], name=name)


def squared_error(output: Operand, target: Operand, name: str = "") -> Function:
    """The sum of the squared differences within each sample."""
    operands = [output, target]
    return block("SquaredError", lambda a, b: reduce_elements(square(a - b), "Sum", ALL_STATIC), operands, name=name)


def binary_cross_entropy(output: Operand, target: Operand, name: str = "") -> Function:
    """`-target * log(output) - (1 - target) * log(1 - output)` for each element, with 1e-6 added in the logarithms."""
    low, one, high = (scalar(float(number)) for number in (_MARGIN, 1, 1 + _MARGIN))

    def body(chance: Variable, label: Variable) -> Function:
        return -(label * log(low + chance) + (one - label) * log(high - chance))

    return block("BinaryCrossEntropy", body, [output, target], name=name)


def weighted_binary_cross_entropy(output: Operand, target: Operand, weight: Operand, name: str = "") -> Function:
    """One number for the minibatch: the weighted mean of the binary cross entropies, times the number of samples.

    As in CNTK, the gradient is that of the plain weighted sum, and only `output` gets one.
    """
    return apply("Logistic", [output, target, weight], name=name)


def cosine_distance(x: Operand, y: Operand, name: str = "") -> Function:
    """The cosine of the angle between two samples: 1 if they point the same way, and 0 if either is all zeros."""
    return broadcast_op("CosDistance", [x, y], name=name)


def cosine_distance_with_negative_samples(
    x: Operand, y: Operand, shift: int, num_negative_samples: int, name: str = ""
) -> Function:
    """The cosine of each `x` with its own `y`, then with those from `shift` places on in the minibatch, wrapping."""
    operands = [*as_operands(x, y), scalar(shift), scalar(num_negative_samples)]
    return apply("CosDistanceWithNegativeSamples", operands, name=name)


def fmeasure(output: Operand, target: Operand, beta: float = 1) -> Function:
    """1 minus the F-measure of soft predictions: for each channel if samples have three axes, else for each sample.

    Recall counts `beta` times as much as precision.
    """
    output, target = as_operands(output, target)
    if len(output.shape) != len(target.shape):
        # An AssertionError is what scripts written for CNTK catch here.
        raise AssertionError(f"fmeasure needs shapes of one rank, got {output.shape} and {target.shape}.")
    axes = (1, 2) if len(output.shape) == 3 else None
    hits, claimed, present = (reduce_sum(each, axes) for each in (output * target, output, target))
    precision, recall, bias = hits / claimed, hits / present, beta**2
    return 1 - (1 + bias) * precision * recall / (bias * precision + recall)

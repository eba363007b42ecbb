"""Kernels that compare predictions with targets."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, broadcasting, kernel, with_gradient
from cntk._runtime.kernels.elementwise import FUNCTIONS, floored_log
from cntk._values.layout import Layout

SMALLEST_DIVISOR = 1e-30


def _on_matrices(compare: Run, instruction: Instruction, count: int) -> Run:
    """Call `compare` with the first `count` operands broadcast together, each as a matrix with a line per sample."""
    slots, dynamic = instruction.inputs[:count], any(slot.is_dynamic for slot in instruction.inputs)
    aligned = broadcasting(torch.broadcast_tensors, slots, max(slot.rank for slot in slots))

    def run(*operands: Tensor) -> Tensor:
        try:
            tensors = aligned(*operands[:count])
        except RuntimeError:
            shapes = " and ".join(str(tuple(x.shape)) for x in operands[:count])
            raise ValueError(f"{instruction.op}: data of shapes {shapes} cannot be compared.") from None
        return compare(*(x.reshape(len(x) if dynamic else 1, -1) for x in tensors), *operands[count:])

    return run


def _logistic(chance: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    losses = -floored_log(target * chance + (1 - target) * (1 - chance))
    return losses.sum() if weight is None else (weight * losses).sum() / weight.sum() * len(weight)


def _logistic_gradients(gradient: Tensor, output: Tensor, chance: Tensor, target: Tensor, *weights: Tensor) -> Any:
    """As in CNTK, the gradient is that of the weighted sum, without the scaling that the value has."""
    right = target * chance + (1 - target) * (1 - chance)
    slope = gradient * (1 - 2 * target) / right.clamp(min=max(SMALLEST_DIVISOR, torch.finfo(right.dtype).tiny))
    return (slope * weights[0], None, None) if weights else (slope, None)


def _misses(scores: Tensor, labels: Tensor, top: Tensor | int = 1) -> Tensor:
    """How many samples have their label outside the best `top`. Of equal scores the earlier counts as better."""
    wanted = labels.argmax(1, keepdim=True)
    own, earlier = scores.gather(1, wanted), torch.arange(scores.shape[1], device=scores.device) < wanted
    ahead = torch.where(earlier, scores >= own, scores > own).sum(1)
    return ((ahead >= top) | own[:, 0].isnan()).sum().to(scores.dtype)


TOTALS: dict[str, Run] = {
    "SquaredError": lambda output, target: (output - target).square().sum(),
    # The gradient of the scores is the one for labels that sum to 1, whether they do or not.
    "CrossEntropyWithSoftmax": with_gradient(
        lambda scores, labels: -(labels * scores.log_softmax(1)).sum(),
        lambda g, y, scores, labels: (g * (scores.softmax(1) - labels), -g * scores.log_softmax(1)),
    ),
    "Logistic": with_gradient(_logistic, _logistic_gradients),
}


@kernel(*TOTALS, any_size=True)
def _total(instruction: Instruction, context: Context) -> Run:
    return _on_matrices(TOTALS[instruction.op], instruction, len(instruction.inputs))


@kernel("ClassificationError", any_size=True)
def _classification_error(instruction: Instruction, context: Context) -> Run:
    return _on_matrices(_misses, instruction, 2)


def _directions(x: Tensor) -> Tensor:
    """Each line scaled to length 1. A line of zeros stays so, and gets no gradient."""
    return x * FUNCTIONS["Reciprocal"](torch.linalg.vector_norm(x, dim=1, keepdim=True))


@kernel("CosDistance", any_size=True)
def _cosine(instruction: Instruction, context: Context) -> Run:
    shape = (-1,) if instruction.output.is_dynamic else ()
    return _on_matrices(lambda x, y: (_directions(x) * _directions(y)).sum(1).reshape(shape), instruction, 2)


def _partners(count: int, offsets: np.ndarray, layout: Layout | None) -> np.ndarray:
    """For each row, the rows that lie these offsets further on. Frames are counted step by step across sequences."""
    order = np.arange(count)
    if layout is not None:
        steps = order - np.repeat(np.cumsum(layout.lengths) - layout.lengths, layout.lengths)
        order = np.argsort(steps, kind="stable")
    return order[(np.argsort(order)[:, None] + offsets) % count]


@kernel("CosDistanceWithNegativeSamples", layouts=True, any_size=True)
def _negative_samples(instruction: Instruction, context: Context) -> Run:
    (width,) = instruction.output.shape
    directions = _on_matrices(lambda x, y: (_directions(x), _directions(y)), instruction, 2)

    def run(x: Tensor, y: Tensor, shift: Tensor, count: Tensor, *layouts: Layout | None) -> Tensor:
        x, y = directions(x, y)
        offsets = np.array([0, *range(int(shift), int(shift) + width - 1)])
        partners = context.tensor(_partners(len(x), offsets, layouts[0] or layouts[1]))
        cosines = torch.linalg.vecdot(x[:, None], y[partners])
        return cosines if instruction.output.is_dynamic else cosines[0]

    return run

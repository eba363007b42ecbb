"""Fusing dense layers, activations that choose, and the softmax loss."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.program import Instruction, Slot
from cntk._lower.semantics import product_sizes
from cntk._runtime.fusion.rewrite import Graph, either_order
from cntk._runtime.kernel import KERNELS, Context, Run, dense, elementwise_kernels, full_shape, kernel
from cntk._runtime.matmul import affine
from cntk._values.sparse import Sparse


def _product(times: Instruction, graph: Graph) -> list[Instruction] | None:
    weight, x = times.inputs
    if weight.is_dynamic or not x.is_dynamic or x.spec.axes != times.output.spec.axes or not is_concrete(x.shape):
        return None
    return [Instruction("Affine", (x, weight), times.outputs, {"times": times})]


def _bias(plus: Instruction, graph: Graph) -> list[Instruction] | None:
    for product, bias in either_order(plus):
        source = graph.sole_source(product, "Affine")
        if source is None or len(source.inputs) > 2 or bias.is_dynamic:
            continue
        # BrainScript's biases are columns, with a leading axis of 1.
        if bias.shape[-1:] == (product_sizes(source.attrs["times"])[2],) == product.shape[-1:] and (
            set(bias.shape[:-1]) <= {1}
        ):
            return [Instruction("Affine", (*source.inputs, bias), plus.outputs, source.attrs)]
    return None


@kernel("Affine", sparse=True)
def _affine(instruction: Instruction, context: Context) -> Run:
    """`times(x, weight)`, plus a bias if there is a third operand."""
    times = instruction.attrs["times"]
    plain, (_, inner, outputs) = KERNELS["Times"].build(times, context), product_sizes(times)
    as_matrices = all(
        slot.rank == rank for slot, rank in zip((*times.inputs, instruction.output), (2, 1, 1), strict=True)
    )
    shape = full_shape(instruction.output)

    def run(x: Any, weight: Any, bias: Any = None) -> Tensor:
        if type(x) is Sparse or type(weight) is Sparse or type(bias) is Sparse:
            product = plain(weight, x, None, None)
            return product if bias is None else (product + dense(bias, context).reshape(-1)).reshape(shape)
        if as_matrices:
            return affine(x, weight, bias)
        bias = None if bias is None else bias.reshape(-1)
        return affine(x.reshape(-1, inner), weight.reshape(inner, outputs), bias).reshape(shape)

    return run


def _cross_entropy(minus: Instruction, graph: Graph) -> list[Instruction] | None:
    total = graph.sole_source(minus.inputs[0], "ReduceElements")
    picked = graph.sole_source(minus.inputs[1], "TransposeTimes")
    if total is None or picked is None or total.attrs["reductionOpName"] != "LogSum":
        return None
    labels, scores = picked.inputs
    alike = labels.shape == scores.shape and labels.spec.axes == scores.spec.axes == total.output.spec.axes != ()
    if alike and total.inputs[0] is scores and scores.rank == 1 and reduced_positions(total.attrs, 1) == [0]:
        raw = None if labels.spec.needs_gradient else _before_normalizing(scores, graph)
        return [Instruction("SoftmaxLoss", (raw or scores, labels), minus.outputs, {"normalizes": bool(raw)})]
    return None


def _before_normalizing(scores: Slot, graph: Graph) -> Slot | None:
    """The x of `x - stop_gradient(reduce_log_sum_exp(x))`, which is how BrainScript's loss reads its scores."""
    minus = graph.maker(scores, "Minus")
    stop = minus and graph.maker(minus.inputs[1], "StopGradient")
    total = stop and graph.maker(stop.inputs[0], "ReduceElements")
    if not (minus and total) or total.attrs["reductionOpName"] != "LogSum" or total.inputs[0] is not minus.inputs[0]:
        return None
    x = total.inputs[0]
    is_whole = x.rank == 1 and reduced_positions(total.attrs, 1) == [0] and total.output.spec.axes == x.spec.axes
    return x if is_whole else None


def _label_weighted(values: Tensor, labels: Tensor | Sparse, context: Context) -> Tensor:
    """The sum of `labels * values` in each row. Sparse labels cost what their entries cost."""
    if not isinstance(labels, Sparse):
        return (labels * values).sum(1, keepdim=True)
    lines = context.tensor(labels.line_of_entry)
    picked = values[lines, context.tensor(labels.indices.astype(np.int64))] * context.tensor(labels.values)
    return values.new_zeros(len(values)).index_add(0, lines, picked)[:, None]


class _SoftmaxLoss(torch.autograd.Function):
    """For labels that need no gradient. Like CNTK's loss, it does not assume that they sum to 1."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, labels: Tensor | Sparse, context: Context, normalizes: bool) -> Tensor:
        ctx.slope = slope = scores.softmax(1)
        # The largest score less its logarithm of probability is logsumexp, without another pass of exponentials.
        total = scores.amax(1, keepdim=True) - slope.amax(1, keepdim=True).log_().nan_to_num_(0)
        if isinstance(labels, Sparse):
            places = context.tensor(labels.line_of_entry * labels.shape[1] + labels.indices)
            slope.view(-1).index_add_(0, places, context.tensor(labels.values), alpha=-1)
            total = _label_weighted(total.expand_as(scores), labels, context) if normalizes else total
        else:
            slope.sub_(labels)
            total = total * labels.sum(1, keepdim=True) if normalizes else total
        return total - _label_weighted(scores, labels, context)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return ctx.slope * gradients[0], None, None, None


@kernel("SoftmaxLoss", sparse=True, any_size=True)
def _softmax_loss(instruction: Instruction, context: Context) -> Run:
    def run(scores: Any, labels: Any) -> Tensor:
        scores = dense(scores, context)
        if scores.shape != labels.shape:
            raise ValueError(
                f"Scores of shape {tuple(scores.shape)} cannot have labels of shape {tuple(labels.shape)}."
            )
        if getattr(labels, "requires_grad", False):
            return scores.logsumexp(1, keepdim=True) - _label_weighted(scores, labels, context)
        return _SoftmaxLoss.apply(scores, labels, context, instruction.attrs["normalizes"])

    return run


def _hit(times: Instruction, graph: Graph) -> list[Instruction] | None:
    labels, best = times.inputs
    hardmax = graph.sole_source(best, "Hardmax")
    alike = (labels.shape, labels.spec.axes) == (best.shape, best.spec.axes)
    if hardmax and alike and best.is_dynamic and best.rank == 1 and is_concrete(best.shape):
        return [Instruction("LabelOfBest", (hardmax.inputs[0], labels), times.outputs)]
    return None


@kernel("LabelOfBest", sparse=True)
def _label_of_best(instruction: Instruction, context: Context) -> Run:
    """The label at each row's highest score."""

    def run(scores: Any, labels: Any) -> Tensor:
        scores = dense(scores, context).detach()
        # NumPy's search uses vector instructions, and PyTorch's does not.
        best = (torch.from_numpy(scores.numpy().argmax(1)) if scores.is_cpu else scores.argmax(1))[:, None]
        if not isinstance(labels, Sparse):
            # As in the plain product, NaN or infinity among the other labels gives NaN.
            return labels.gather(1, best) + labels.detach().scatter(1, best, 0).mul_(0).sum(1, keepdim=True)
        lines, values = context.tensor(labels.line_of_entry), context.tensor(labels.values)
        hits = values * (best[lines, 0] == context.tensor(labels.indices))
        return values.new_zeros(len(best)).index_add_(0, lines, hits)[:, None]

    return run


_COMPARISONS: dict[str, Run] = {"Less": torch.lt, "LessEqual": torch.le, "Greater": torch.gt, "GreaterEqual": torch.ge}


def _choice(select: Instruction, graph: Graph) -> list[Instruction] | None:
    """A choice by a comparison, as in a leaky ReLU, an ELU or a maximum."""
    flag, *choices = select.inputs
    test = graph.maker(flag, *_COMPARISONS)
    if test is None or {slot.spec.dtype for slot in (*test.inputs, *choices)} != {np.float32}:
        return None
    return [Instruction(f"SelectIf{test.op}", (*test.inputs, *choices), select.outputs)]


def _select(compare: Run, left: Tensor, right: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """On a CPU, `where` branches for each element. The gradient of PyTorch's ReLU masks whole vectors, NaN included."""
    if not left.is_cpu:
        return torch.where(compare(left, right), yes, no)
    flags, masked = compare(left.detach(), right.detach(), out=left.new_empty(0)), torch.ops.aten.threshold_backward
    return masked.default(yes, flags, 0) + masked.default(no, 1 - flags, 0)


elementwise_kernels({f"SelectIf{op}": functools.partial(_select, compare) for op, compare in _COMPARISONS.items()})

RULES = [
    ("Times", _product),
    ("Plus", _bias),
    ("Minus", _cross_entropy),
    ("TransposeTimes", _hit),
    ("Select", _choice),
]

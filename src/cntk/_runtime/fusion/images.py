"""Fusing image convolutions with their bias and batch normalization, on channels-last data.

`convolution` has the kernel. Once it has put its result channels last in memory, the plain kernels keep it so.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cntk._base.shapes import is_concrete
from cntk._graph.geometry import MAX_POOLING, geometry
from cntk._lower.program import Instruction, Slot
from cntk._runtime.context import Context
from cntk._runtime.fusion.rewriting import Graph, either_order
from cntk._runtime.kernel import Run, kernel

_SOME_SIZE = 2**12
"""Stands for a free height or width where only the kind of a convolution matters."""
_FRESH_RESULTS = ("Affine", "ImageConvolution", "BatchNormalization", "Plus")
"""Ops whose result shares no memory, and is not needed for their gradient."""


def _convolution(convolution: Instruction, graph: Graph) -> list[Instruction] | None:
    weight, x = convolution.inputs
    if weight.is_dynamic or not x.is_dynamic or (weight.rank, x.rank) != (4, 3) or not is_concrete(weight.shape):
        return None
    sample = (x.shape[0], *(size if size > 0 else _SOME_SIZE for size in x.shape[1:]))
    if x.shape[0] < 0 or (sample != x.shape and convolution.attrs.get("transpose")):
        return None
    form = geometry("Convolution", convolution.attrs, [weight.shape, sample])
    ends = (form.target, form.source) if form.transposed else (form.source, form.target)
    if form.weight != weight.shape or ends != (sample, form.result):
        return None
    # Every binding of free sizes builds a kernel of its own, and they all share the prepared weights.
    attrs = {"convolution": convolution.attrs, "prepared": {}}
    return [Instruction("ImageConvolution", (x, weight), convolution.outputs, attrs)]


def _extended(
    source: Instruction, reader: Instruction, operands: Sequence[Slot] = (), **attrs: object
) -> list[Instruction]:
    return [Instruction(source.op, (*source.inputs, *operands), reader.outputs, {**source.attrs, **attrs})]


def _bias(plus: Instruction, graph: Graph) -> list[Instruction] | None:
    for image, bias in either_order(plus):
        source = graph.sole_source(image, "ImageConvolution")
        if source and len(source.inputs) == 2 and not bias.is_dynamic and bias.shape == (image.shape[0], 1, 1):
            return _extended(source, plus, [bias], bias=True)
    return None


def _normalization(norm: Instruction, graph: Graph) -> list[Instruction] | None:
    image, *factors = norm.inputs[:5]
    source = graph.sole_source(image, "ImageConvolution")
    if graph.context.training or source is None or "epsilon" in source.attrs:
        return None
    foldable = graph.stored.issuperset([*source.inputs[1:], *factors]) and not source.attrs["convolution"].get(
        "transpose"
    )
    if foldable and all(slot.shape == image.shape[:1] and slot.spec.dtype is image.spec.dtype for slot in factors):
        return _extended(source, norm, factors, epsilon=norm.attrs["epsilon"])
    return None


def _relu(relu: Instruction, graph: Graph) -> list[Instruction] | None:
    """A ReLU stays a pass of its own, since the one inside oneDNN's convolution turns NaN into 0."""
    is_fresh = graph.sole_source(relu.inputs[0], *_FRESH_RESULTS)
    return [Instruction("ReLUInPlace", relu.inputs, relu.outputs)] if is_fresh else None


def _pool_first(pooling: Instruction, graph: Graph) -> list[Instruction] | None:
    """The maximum of ReLUs is the ReLU of the maximum, on fewer elements."""
    relu = graph.sole_source(pooling.inputs[0], "ReLU", "ReLUInPlace")
    if relu is None or pooling.attrs["poolingType"] != MAX_POOLING:
        return None
    pooled = dataclasses.replace(pooling.output)
    first = dataclasses.replace(pooling, inputs=relu.inputs, outputs=(pooled,))
    return [first, Instruction("ReLU", (pooled,), pooling.outputs)]


@kernel("ReLUInPlace", any_size=True)
def _relu_in_place(instruction: Instruction, context: Context) -> Run:
    return lambda x: x.relu() if x.requires_grad and x._base is not None else x.relu_()


RULES = [
    ("Convolution", _convolution),
    ("Plus", _bias),
    ("BatchNormalization", _normalization),
    ("ReLU", _relu),
    ("Pooling", _pool_first),
]

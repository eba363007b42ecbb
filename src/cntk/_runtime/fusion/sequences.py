"""Taking a sequence's first or last frame, reducing it and convolving along it, all without padding."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.geometry import WindowAxis, filters
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._graph.primitives.shaping import permutation
from cntk._graph.primitives.spatial import with_time
from cntk._lower.program import Instruction
from cntk._lower.sequences import end_frame, whole_sequence
from cntk._runtime.fusion.rewrite import Graph
from cntk._runtime.kernel import Context, Run, kernel
from cntk._runtime.kernels.reductions import reduce_sequences
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


def _last_frame(gather: Instruction, graph: Graph) -> list[Instruction] | None:
    # The first frame is left as it is: of a sequence that goes on from the minibatch before, there is none.
    found = end_frame(gather, graph.makers)
    return [found] if found and found.op == "LastFrame" else None


@kernel("LastFrame", layouts=True, sparse=True, any_size=True)
def _take_last(instruction: Instruction, context: Context) -> Run:
    def run(x: Any, layout: Layout) -> Any:
        if isinstance(x, Sparse):
            return x.take(layout.offsets[1:] - 1)
        return x.index_select(0, context.index(layout, "last", lambda: np.subtract(layout.offsets[1:], 1)))

    return run


def _whole_sequence(reduce: Instruction, graph: Graph) -> list[Instruction] | None:
    found = whole_sequence(reduce, graph.makers)
    return [found] if found else None


@kernel("ReduceSequences", layouts=True, any_size=True)
def _reduce(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor, layout: Layout) -> Tensor:
        reduced = reduce_sequences(instruction.attrs["reductionOpName"], x, layout, context)
        return reduced[:, None] if instruction.attrs["reductionKeepDimensions"] else reduced

    return run


def _moves_time(step: Instruction) -> bool:
    """Whether it swaps time with the channels, or puts a single channel before it."""
    x = step.inputs[0]
    if step.op == "Reshape":
        return step.output.shape == (1, *x.shape)
    return list(permutation(step.attrs, x.rank)) == [1, 0, *range(2, x.rank)]


def _along_sequence(cut: Instruction, graph: Graph) -> list[Instruction] | None:
    back = graph.sole_source(cut.inputs[0], "TransposeAxes") if len(cut.inputs) == 2 else None
    convolution = back and graph.sole_source(back.inputs[0], "Convolution", "ImageConvolution")
    plain = convolution and graph.plain_makers[convolution.output]
    if not (back and convolution and plain and plain.op == "Convolution") or plain.attrs.get("transpose"):
        return None
    weight, image = plain.inputs
    forth, stop = graph.sole_source(image, "TransposeAxes", "Reshape"), graph.maker(cut.inputs[1], "StopGradient")
    unpack = forth and graph.sole_source(forth.inputs[0], "UnpackSequenceOp")
    measure = stop and graph.maker(stop.inputs[0], "ConvolutionSequenceShape")
    if not (forth and unpack and measure and _moves_time(forth) and _moves_time(back)) or weight.is_dynamic:
        return None
    (x,), (measured_weight, frames) = unpack.inputs, measure.inputs
    if unpack.attrs[PADDING] or not unpack.attrs[NO_MASK] or x.layout is not frames.layout or not is_concrete(x.shape):
        return None
    found = filters(plain.attrs, weight.shape, image.shape)
    slide = filters(measure.attrs, measured_weight.shape, with_time(frames.shape)).slides[1]
    if found.slides[1] != slide or found.maps[1] != 1:
        return None
    chain = [dataclasses.replace(unpack, op="JoinSequences", attrs={"slide": slide}), forth, convolution, back]
    fresh = {step.output: dataclasses.replace(step.output) for step in chain}
    chain = [
        dataclasses.replace(step, inputs=tuple(fresh.get(s, s) for s in step.inputs), outputs=(fresh[step.output],))
        for step in chain
    ]
    operands = (chain[-1].output, cut.inputs[1], x)
    return [*chain, dataclasses.replace(cut, op="SplitSequences", inputs=operands, attrs={"slide": slide})]


def _first_places(layout: Layout, slide: WindowAxis) -> np.ndarray:
    """Each sequence's first window among all, then the number of all. No window reaches two sequences."""
    gap = slide.span + slide.lower + slide.upper + slide.stride
    return np.concatenate([[0], ((layout.lengths + gap) // slide.stride + 1).cumsum()])


@kernel("JoinSequences", layouts=True, any_size=True)
def _join(instruction: Instruction, context: Context) -> Run:
    slide: WindowAxis = instruction.attrs["slide"]

    def run(x: Tensor, layout: Layout) -> Tensor:
        starts = _first_places(layout, slide) * slide.stride
        rows = context.tensor(starts[layout.sequence_of_row] + layout.step_of_row)
        # Automatic padding goes by what the stride leaves over of the longest sequence.
        length = int(starts[-1]) + layout.longest % slide.stride
        return x.new_zeros(length, *x.shape[1:]).index_copy_(0, rows, x)[None]

    return run


@kernel("SplitSequences", layouts=True, any_size=True)
def _split(instruction: Instruction, context: Context) -> Run:
    def run(joined: Tensor, lengths: Tensor, x: Tensor, *layouts: Layout) -> tuple[Tensor, Layout]:
        layout = Layout(lengths.numpy(force=True).ravel())
        starts = _first_places(layouts[2], instruction.attrs["slide"])
        return joined[0].index_select(0, context.tensor(starts[layout.sequence_of_row] + layout.step_of_row)), layout

    return run


RULES = [("GatherPacked", _last_frame), ("ReduceElements", _whole_sequence), ("ToSequenceOp", _along_sequence)]

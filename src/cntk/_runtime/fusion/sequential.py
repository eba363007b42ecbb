"""Convolving along sequences without padding each to the longest: they are laid end to end, with zeros between."""

from __future__ import annotations

import dataclasses

import numpy as np
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.geometry import Slide, filters
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._graph.primitives.shaping import permutation
from cntk._graph.primitives.spatial import with_time
from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.fusion.rewriting import Graph
from cntk._runtime.kernel import Run, kernel
from cntk._values.layout import Layout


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
    return [*chain, dataclasses.replace(cut, op="PartSequences", inputs=operands, attrs={"slide": slide})]


def _first_places(layout: Layout, slide: Slide) -> np.ndarray:
    """Each sequence's first window among all, then the number of all. No window reaches two sequences."""
    gap = slide.span + slide.lower + slide.upper + slide.stride
    return np.concatenate([[0], ((layout.lengths + gap) // slide.stride + 1).cumsum()])


@kernel("JoinSequences", layouts=True, any_size=True)
def _join(instruction: Instruction, context: Context) -> Run:
    slide: Slide = instruction.attrs["slide"]

    def run(x: Tensor, layout: Layout) -> Tensor:
        starts = _first_places(layout, slide) * slide.stride
        rows = context.tensor(starts[layout.sequence_of_row] + layout.step_of_row)
        # Automatic padding goes by what the stride leaves over of the longest sequence.
        length = int(starts[-1]) + layout.longest % slide.stride
        return x.new_zeros(length, *x.shape[1:]).index_copy_(0, rows, x)[None]

    return run


@kernel("PartSequences", layouts=True, any_size=True)
def _part(instruction: Instruction, context: Context) -> Run:
    def run(joined: Tensor, lengths: Tensor, x: Tensor, *layouts: Layout) -> tuple[Tensor, Layout]:
        layout, starts = (
            Layout(lengths.numpy(force=True).ravel()),
            _first_places(layouts[2], instruction.attrs["slide"]),
        )
        return joined[0].index_select(0, context.tensor(starts[layout.sequence_of_row] + layout.step_of_row)), layout

    return run


RULES = [("ToSequenceOp", _along_sequence)]

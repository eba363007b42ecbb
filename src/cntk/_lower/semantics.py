"""What instructions mean, as far as every back end has to agree on it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from cntk._base.shapes import Shape, is_concrete
from cntk._graph.primitive import PRIMITIVES, InferenceContext
from cntk._graph.user import USER
from cntk._lower.program import Instruction, Loop, Slot

LOG_FLOOR, LOG_OF_FLOOR = 1e-37, -85.1
"""The logarithm of anything below the first number is the second."""
SMALLEST_CHANCE = 1e-30
"""The gradient of the logistic loss divides by no less."""


def product_sizes(instruction: Instruction) -> tuple[int, int, int]:
    """A product as matrices: `[mapped, inner]` times `[inner, outputs]`, for each row of the data."""
    weight, x = instruction.inputs
    shape = (*weight.shape[::-1], 1, 1)[:2] if instruction.op == "TransposeTimes" else weight.shape
    inner_rank = len(shape) - instruction.attrs["outputRank"]
    return math.prod(x.shape[: x.rank - inner_rank]), math.prod(shape[:inner_rank]), math.prod(shape[inner_rank:])


def bind_sizes(instruction: Instruction, shapes: Sequence[Shape]) -> Instruction:
    """The instruction for operands of these concrete shapes."""

    def resized(slots: Sequence[Slot], sizes: Sequence[Shape]) -> tuple[Slot, ...]:
        return tuple(dataclasses.replace(s, spec=s.spec._replace(shape=n)) for s, n in zip(slots, sizes, strict=True))

    inputs, attrs = resized(instruction.inputs, shapes), dict(instruction.attrs)
    if instruction.op == USER.name:
        # Only a call would tell, so an output that is declared like an operand is taken to keep its sizes.
        alike = dict(zip((slot.shape for slot in instruction.inputs), shapes, strict=True))
        outputs = resized(instruction.outputs, [alike.get(slot.shape, slot.shape) for slot in instruction.outputs])
        return dataclasses.replace(instruction, inputs=inputs, outputs=outputs)
    if instruction.op not in PRIMITIVES:
        return dataclasses.replace(instruction, inputs=inputs)
    try:
        results = PRIMITIVES[instruction.op].output_shapes(InferenceContext([slot.spec for slot in inputs], attrs))
    except (ValueError, RuntimeError) as error:
        raise type(error)(f"{instruction.op}, on data with samples of shapes {list(shapes)}: {error}.") from None
    return dataclasses.replace(instruction, inputs=inputs, outputs=resized(instruction.outputs, results), attrs=attrs)


def state_shapes(loop: Loop, captured: Sequence[Shape]) -> list[Shape]:
    """The shape of each delay. Free sizes start as 1 and grow to what the body makes of data of these shapes."""
    states = [delay.output.shape for delay in loop.delays]
    if all(map(is_concrete, states)):
        return states
    shapes = dict(zip(loop.captured, captured, strict=True))
    states = [tuple(max(size, 1) for size in shape) for shape in states]
    for _ in range(len(states) + 1):
        shapes.update(zip((delay.output for delay in loop.delays), states, strict=True))
        for instruction in loop.body:
            bound = bind_sizes(instruction, [shapes[slot] for slot in instruction.inputs])
            shapes.update(zip(instruction.outputs, (slot.shape for slot in bound.outputs), strict=True))
        states = [np.broadcast_shapes(x, shapes[delay.inputs[0]]) for x, delay in zip(states, loop.delays, strict=True)]
    return states


def check_indices(lowest: float, highest: float, size: int) -> None:
    """Refuse a gather whose indices, with their fractions dropped, leave an axis."""
    if not -1 < lowest <= highest < size:
        bad = highest if lowest > -1 else lowest
        raise ValueError(f"gather: the index {bad:.10g} is outside an axis of size {size}.")

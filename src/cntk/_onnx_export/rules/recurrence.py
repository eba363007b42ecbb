"""Rules for delays outside loops, for stacks of cells, and for spreading a value over a sequence."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cntk._graph.primitives.recurrence import DELAYS, directions, unpack_weights
from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    END,
    Dim,
    cast,
    concat,
    count_to,
    cut,
    expand,
    insert_axes,
    reshape,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Extent, Scope, Unsupported

_STACKS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnnTanh": ("RNN", [0], {}),
    "rnnReLU": ("RNN", [0], {}),
}
"""For each kind of stack its op, the order in which that takes cuDNN's gates, and its attributes."""


@rule("ReconcileDynamicAxis")
def _reconcile(scope: Scope, instruction: Instruction, x: Slot, like: Slot) -> Value:
    sample = scope.sizes(x)
    if not x.is_dynamic:
        return expand(scope[x], [*scope.lead(like), *sample])
    if like.layout is None or x.layout is like.layout or scope.step is not None:
        return scope[x]
    steps = scope.steps(like)
    return scope.as_rows(expand(scope.over_time(x), [steps.time, steps.batch, *sample]), steps, sample)


def history(scope: Scope, delay: Instruction, batch: Dim, sample: list[Dim]) -> Value:
    """What a delay finds beyond the end of each sequence, as `[offset, batch, *sample]` in the order of time."""
    initial, offset = delay.inputs[1], int(delay.attrs["offset"])
    x = scope.aligned(initial, len(sample))
    if offset == 1 and (end := scope.ends.get((initial, -(delay.op == "PastValue")))):
        x = insert_axes(end, 1, len(sample) - initial.rank)
    elif initial.layout is not None:
        steps, near = scope.steps(initial), unsqueeze(count_to(scope.graph, offset), [1])
        lengths = steps.each_length()
        at = apply("Min", near, lengths - 1) if delay.op == "FutureValue" else apply("Max", lengths - offset + near, 0)
        x = apply("Gather", x, steps.row_numbers(at))
    return expand(x, [offset, batch, *sample])


def joint_sizes(scope: Scope, output: Slot, operands: list[Slot]) -> list[Dim]:
    """The shape of a sample of `output`, whose free sizes are those of the first operand that has them."""
    sizes: list[Dim] = list(output.shape)
    for axis in range(-output.rank, 0):
        if output.shape[axis] < 0:
            found = next((slot for slot in operands if slot.rank >= -axis and slot.shape[axis] < 0), None)
            if found is None:
                raise Unsupported("with a free size that no operand has")
            sizes[axis] = scope.sizes(found)[axis]
    return sizes


@rule(*DELAYS)
def _delay(scope: Scope, instruction: Instruction, x: Slot, initial: Slot) -> Value:
    output, offset, steps = instruction.output, int(instruction.attrs["offset"]), scope.steps(x)
    sample = joint_sizes(scope, output, [x, initial])
    frames = insert_axes(scope.over_time(x), 2, output.rank - x.rank)
    frames = frames if x.shape == output.shape else expand(frames, [steps.time, steps.batch, *sample])
    beyond = history(scope, instruction, steps.batch, sample)
    if instruction.op == "PastValue":
        return scope.as_rows(cut(concat([beyond, frames], 0), 0, 0, -offset), steps, sample)
    longer = concat([frames, beyond], 0)
    if steps.lengths is None:
        return scope.as_rows(cut(longer, 0, offset, END), steps, sample)
    ahead = steps.clock + offset
    past_end = apply("Min", ahead - steps.lengths, offset - 1) + steps.time
    rows = steps.row_numbers(apply("Where", apply("Less", ahead, steps.lengths), ahead, past_end))
    return scope.as_rows(
        apply("Gather", reshape(longer, [(steps.time + offset) * steps.batch, *sample]), rows), steps, sample
    )


def int32_lengths(steps: Extent) -> Value | None:
    """The lengths as LSTM, GRU and RNN take them."""
    return steps.lengths and cast(steps.lengths, np.int32)


@rule("OptimizedRNNStack")
def _stack(scope: Scope, instruction: Instruction, x: Slot, weights: Slot) -> Value:
    attrs, steps, width = instruction.attrs, scope.steps(x), math.prod(x.shape)
    name, order, given = _STACKS[attrs["recurrentOp"]]
    size, ways, flat = int(attrs["hiddenSize"]), directions(attrs), reshape(scope[weights], [math.prod(weights.shape)])
    given = {**given, "hidden_size": size, "direction": "bidirectional" if ways == 2 else "forward"}
    given |= {"activations": ["Relu"] * ways} if attrs["recurrentOp"] == "rnnReLU" else {}

    def reordered(part: np.ndarray) -> np.ndarray:
        return part.reshape(len(order), size, -1)[order].reshape(part.shape)

    def operand(parts: list[np.ndarray]) -> Value:
        if flat.array is None:
            return apply("Gather", flat, np.stack(parts))
        return scope.graph.constant(np.stack(parts), sources=[flat])

    frames = reshape(scope[x], [steps.time, steps.batch, width])
    # Weights that are computed are unpacked by their places.
    for layer in unpack_weights(
        np.arange(math.prod(weights.shape)) if flat.array is None else flat.array, attrs, width
    ):
        from_input, from_state, *biases = ([reordered(cell[at]) for cell in layer] for at in range(4))
        bias = operand([np.concatenate(pair) for pair in zip(*biases, strict=True)])
        states = apply(name, frames, operand(from_input), operand(from_state), bias, int32_lengths(steps), **given)
        frames = reshape(
            transpose(states, [0, 2, 1, 3]) if ways == 2 else states, [steps.time, steps.batch, ways * size]
        )
    return scope.as_rows(frames, steps, [ways * size])

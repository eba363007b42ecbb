"""The primitives of recurrences: the two delays, moving data to another's dynamic axes, and OptimizedRNNStack.

All matrices come first, layer by layer and within a layer forwards before backwards, then all biases in the same
order. The gates of an LSTM are input, forget, candidate, output; those of a GRU are reset, update, candidate, and its
reset gate multiplies the recurrent product with its bias.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.axes import UNKNOWN_AXES, Axes
from cntk._base.dictionary import SizeT
from cntk._base.shapes import FREE, UNKNOWN_SHAPE, Shape, is_concrete
from cntk._graph.primitive import InferenceContext, declare, primitive, same_shape
from cntk._graph.primitives.elementwise import broadcast

DELAYS = {"PastValue": 37, "FutureValue": 38}


def _delay_axes(context: InferenceContext) -> Axes:
    axes = context.specs[0].axes
    if axes != UNKNOWN_AXES and len(axes) != 2:
        raise RuntimeError("the operand must be a sequence")
    if not context.attrs["offset"]:
        raise ValueError("the time step must be at least 1")
    return axes


def _delay_shape(context: InferenceContext) -> Shape:
    joint = broadcast(context)
    # Where nothing else in a cycle tells the shape, even a scalar initial state has to.
    return next(shape for shape in (joint, *context.shapes) if shape != UNKNOWN_SHAPE)


def _reconciled_axes(context: InferenceContext) -> Axes:
    if not context.specs[1].axes:
        raise ValueError("the operand whose dynamic axes are to be taken has none")
    return context.specs[1].axes


for _name, _code in DELAYS.items():
    declare(_name, _code, 2, _delay_shape, attributes={"offset": SizeT}, axes=_delay_axes, guesses=True)
declare("ReconcileDynamicAxis", 50, 2, same_shape, axes=_reconciled_axes)


GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}
MAX_LAYERS = 4096


class Cell(NamedTuple):
    """The weights of one direction of one layer. Each has `gates * hidden` rows."""

    from_input: Any
    from_state: Any
    input_bias: Any
    state_bias: Any


def directions(attrs: Mapping[str, Any]) -> int:
    """How many cells a layer has."""
    return 2 if attrs["bidirectional"] else 1


def weight_shapes(attrs: Mapping[str, Any], input_size: int) -> list[Shape]:
    """The shapes of all matrices and biases, in the order in which they are stored."""
    hidden, ways = int(attrs["hiddenSize"]), directions(attrs)
    rows = GATES[attrs["recurrentOp"]] * hidden
    widths = [input_size] * ways + [ways * hidden] * (ways * (attrs["numLayers"] - 1))
    matrices: list[Shape] = [(rows, columns) for width in widths for columns in (width, hidden)]
    return matrices + [(rows,)] * len(matrices)


def _split_array(flat: Any, sizes: list[int]) -> Sequence[Any]:
    return np.split(flat, np.cumsum(sizes)[:-1])


def unpack_weights(
    weights: Any,
    attrs: Mapping[str, Any],
    input_size: int,
    split: Callable[[Any, list[int]], Sequence[Any]] = _split_array,
) -> list[list[Cell]]:
    """For each layer, its forward cell and any backward one, as views of `weights`.

    `weights` is a NumPy array, or a tensor of another kind that `split` cuts into pieces of given sizes.
    """
    shapes, ways = weight_shapes(attrs, input_size), directions(attrs)
    flat = split(weights.reshape(-1), [math.prod(shape) for shape in shapes])
    pieces, half = [piece.reshape(shape) for piece, shape in zip(flat, shapes, strict=True)], len(shapes) // 2
    cells = [Cell(*pieces[at : at + 2], *pieces[half + at : half + at + 2]) for at in range(0, half, 2)]
    return [cells[at : at + ways] for at in range(0, len(cells), ways)]


@primitive(
    "OptimizedRNNStack",
    49,
    2,
    attributes={"hiddenSize": SizeT, "numLayers": SizeT, "bidirectional": bool, "recurrentOp": str},
    guesses=True,
    stepwise=False,
)
def _stack(context: InferenceContext) -> Shape:
    attrs, (sample, weights) = context.attrs, context.shapes
    hidden = int(attrs["hiddenSize"])
    if attrs["recurrentOp"] not in GATES:
        raise ValueError(f"the recurrent op must be one of {', '.join(GATES)}, not {attrs['recurrentOp']!r}")
    if not hidden or not 1 <= attrs["numLayers"] <= MAX_LAYERS:
        raise ValueError(f"there must be 1 to {MAX_LAYERS} layers, of size 1 at least")
    if (
        not context.specs[0].axes
        or context.specs[1].axes not in ((), UNKNOWN_AXES)
        or len(sample) > 1
        or FREE in sample
    ):
        raise ValueError("the operand must be a sequence of vectors of a fixed size, and the weights static")
    if is_concrete(sample):
        total = sum(map(math.prod, weight_shapes(attrs, math.prod(sample))))
        if len(weights) == 2 or weights == UNKNOWN_SHAPE:
            context.refine(1, (total // hidden, hidden))
        elif not is_concrete(weights):
            context.refine(1, (total,))
        if is_concrete(context.shapes[1]) and math.prod(context.shapes[1]) != total:
            raise ValueError(f"the weights must hold {total} numbers, but have the shape {context.shapes[1]}")
    return (directions(attrs) * hidden,)

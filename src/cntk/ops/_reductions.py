"""Ops that reduce or normalize over axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cntk._base.axes import ALL, ALL_STATIC, BATCH, Axis, position, stored_axis
from cntk._base.shapes import UNKNOWN_SHAPE, is_concrete
from cntk._function.function import Function
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._graph.variables import Variable
from cntk.ops._build import Operand, apply, as_operand, block
from cntk.ops._elementwise import exp, log, sqrt, square
from cntk.ops._shaping import listed, reshape, squeeze

__all__ = [
    "argmax", "argmin", "hardmax", "log_softmax", "reduce_l1", "reduce_l2", "reduce_log_sum_exp", "reduce_max",
    "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum", "reduce_sum_square", "softmax",
]  # fmt: skip

Reducer = Callable[[Variable, list[Axis]], Function]
"""Builds a reduction of an operand over stored axes, and keeps each that is named with size 1."""


def reduce_elements(x: Operand, kind: str, axis: Axis, keep: bool | None = None, name: str = "") -> Function:
    """The bare primitive over one stored axis, which by default is kept unless it stands for all."""
    keep = axis not in (ALL, ALL_STATIC) if keep is None else keep
    return apply("ReduceElements", [x], {"axis": axis, "reductionOpName": kind, "reductionKeepDimensions": keep}, name)


def _covers_sample(axes: list[Axis]) -> bool:
    return ALL in axes or ALL_STATIC in axes


def _stages(kind: str, x: Variable, axes: list[Axis]) -> Function:
    """The primitives of one reduction: a single one for the whole sample, else one for each kind of axis."""

    def stage(operand: Operand, chosen: list[Axis], name: str = "") -> Function:
        attrs = {"axisVec": chosen, "reductionOpName": kind, "reductionKeepDimensions": not _covers_sample(axes)}
        return apply("ReduceElements", [operand], attrs, name)

    def in_turn(operand: Any) -> Function:
        if static := [axis for axis in axes if axis.is_static_axis]:
            operand = stage(operand, static, "_static_axes_subop")
        if any(axis.is_sequence_axis for axis in axes):
            padded = apply("UnpackSequenceOp", [operand], {PADDING: math.inf, NO_MASK: True})
            operand = reduce_elements(padded, kind, stored_axis(0))
        return stage(operand, [BATCH], "_batch_axes_subop") if BATCH in axes else operand

    return stage(x, axes) if _covers_sample(axes) else block("MultiAxisReduce", in_turn, [x])


def _wrapped(
    op_name: str, reducer: Reducer, x: Operand, axes: list[Axis], keep: bool, name: str = "", **more: str
) -> Function:
    """A reduction as a block. It drops axes afterwards, since CNTK 2.7 cannot run a primitive that does so itself."""
    x = as_operand(x)

    def body(formal: Variable) -> Function:
        reduced, static = reducer(formal, axes), [axis for axis in axes if axis.is_static_axis]
        if keep or _covers_sample(axes):
            return reduced
        if any(axis.is_sequence_axis for axis in axes):
            reduced = squeeze(reduced, 0)
        if not is_concrete(x.shape) or not static:
            return apply("Squeeze", [reduced], {"axisVec": static}) if static else reduced
        dropped = {position(axis, len(x.shape)) for axis in static}
        return reshape(reduced, [size for place, size in enumerate(x.shape) if place not in dropped])

    return block(op_name, body, [x], {"axisVec": axes, "reductionKeepDimensions": keep, **more}, name)


def _reduce(kind: str, x: Operand, axes: list[Axis], keep: bool = True, name: str = "") -> Function:
    return _wrapped("ReduceElements", lambda *each: _stages(kind, *each), x, axes, keep, name, reductionOpName=kind)


def _choice(axis: Any, keepdims: bool, over_time: bool = False) -> tuple[list[Axis], bool]:
    """A user's choice of axes, in stored form, and whether they are kept."""
    axes = [stored_axis(each) for each in listed(axis)]
    if not axes:
        raise RuntimeError("A reduction needs at least one axis; None stands for all static axes.")
    if any(each.is_dynamic_axis() and each != BATCH for each in axes) and not over_time:
        raise ValueError("The sequence axis is reduced by sequence.reduce_sum and sequence.reduce_max.")
    return axes, bool(keepdims)


def reduce_sum(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum over some axes. For the sequence axis, use `sequence.reduce_sum`.

    Args:
        x: The operand.
        axis: A static axis, `Axis.default_batch_axis()`, or a list of these. By default all static axes, which gives a
            scalar for each sample. `Axis.all_axes()` gives one scalar for the whole minibatch.
        keepdims: Whether the static axes that `axis` names stay, with size 1. Unlike in NumPy, they do by default.
        name: A name for the node.

    Examples:
        >>> x = [[1, 2, 3], [10, 20, 30]]
        >>> C.reduce_sum(x).eval()
        array(66., dtype=float32)
        >>> C.reduce_sum(x, axis=0).eval()
        array([[11., 22., 33.]], dtype=float32)
        >>> C.reduce_sum(x, axis=1, keepdims=False).eval()
        array([ 6., 60.], dtype=float32)
    """
    return _reduce("Sum", x, *_choice(axis, keepdims), name)


def reduce_mean(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean over some axes.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_mean([[1, 3], [5, 11]], axis=0).eval()
        array([[3., 7.]], dtype=float32)
    """
    return _reduce("Mean", x, *_choice(axis, keepdims), name)


def reduce_max(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The largest element over some axes. Each element that ties for it gets the whole gradient.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_max([[1, 8], [5, 2]], axis=0).eval()
        array([[5., 8.]], dtype=float32)
    """
    return _reduce("Max", x, *_choice(axis, keepdims), name)


def reduce_min(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The smallest element over some axes. Each element that ties for it gets the whole gradient.

    Of the reductions here, this alone also takes the sequence axis.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_min([[1, 8], [5, 2]], axis=0).eval()
        array([[1., 2.]], dtype=float32)
    """
    return _reduce("Min", x, *_choice(axis, keepdims, over_time=True), name)


def reduce_prod(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The product over some axes. Where a factor is 0, no factor gets a gradient.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_prod([2, 3, 4]).eval()
        array(24., dtype=float32)
    """
    return _reduce("Prod", x, *_choice(axis, keepdims), name)


def reduce_log_sum_exp(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """`log(sum(exp(x)))` over some axes, without overflow.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> round(float(C.reduce_log_sum_exp([100, 100]).eval()), 2)
        100.69
    """
    return _reduce("LogSum", x, *_choice(axis, keepdims), name)


def _sum_of_squares(x: Operand, axes: list[Axis], keep: bool = True, name: str = "") -> Function:
    return _wrapped("ReduceSumSquare", lambda a, over: _reduce("Sum", square(a), over), x, axes, keep, name)


def reduce_sum_square(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of squares over some axes.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_sum_square([3, -4]).eval()
        array(25., dtype=float32)
    """
    return _sum_of_squares(x, *_choice(axis, keepdims), name)


def reduce_l1(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of absolute values over some axes.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_l1([3, -4]).eval()
        array(7., dtype=float32)
    """
    return _wrapped("ReduceL1", lambda a, over: _reduce("Sum", abs(a), over), x, *_choice(axis, keepdims), name)


def reduce_l2(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The Euclidean norm, `sqrt(sum(x * x))`, over some axes.

    Args:
        x: The operand.
        axis: An axis or a list of axes, as in `reduce_sum`. By default all static axes, which gives a scalar.
        keepdims: Whether the static axes that `axis` names stay, with size 1.
        name: A name for the node.

    Examples:
        >>> C.reduce_l2([3, -4]).eval()
        array(5., dtype=float32)
    """
    return _wrapped("ReduceL2", lambda *each: sqrt(_sum_of_squares(*each)), x, *_choice(axis, keepdims), name)


def _place_of(kind: str, x: Operand, axis: Any, name: str) -> Function:
    stored = stored_axis(axis)
    if stored.is_sequence_axis:
        raise RuntimeError(f"{kind} cannot run along a sequence axis; use sequence.unpack first.")
    return reduce_elements(x, kind, stored, name=name)


def argmax(x: Operand, axis: Any = None, name: str = "") -> Function:
    """The index of the largest element, as a float. Of equal ones the first wins.

    Args:
        x: The operand.
        axis: The static axis to search, which stays with size 1. By default the flattened sample, which gives a scalar.
        name: A name for the node.

    Examples:
        >>> C.argmax([[1, 8, 3], [9, 2, 9]], axis=1).eval()
        array([[1.],
               [0.]], dtype=float32)
    """
    return _place_of("Argmax", x, axis, name)


def argmin(x: Operand, axis: Any = None, name: str = "") -> Function:
    """The index of the smallest element, as a float. Of equal ones the first wins.

    Args:
        x: The operand.
        axis: The static axis to search, which stays with size 1. By default the flattened sample, which gives a scalar.
        name: A name for the node.

    Examples:
        >>> C.argmin([[4, 8], [1, 2]]).eval()
        array(2., dtype=float32)
    """
    return _place_of("Argmin", x, axis, name)


def hardmax(x: Operand, name: str = "") -> Function:
    """1 at the largest element of each sample, over all its static axes, and 0 elsewhere. Of equal ones the first wins.

    In an operand without dynamic axes, each line along the last axis counts as a sample.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.hardmax([2, 7, 7]).eval()
        array([0., 1., 0.], dtype=float32)
    """
    return apply("Hardmax", [x], name=name)


def softmax(x: Operand, axis: Any = None, name: str = "") -> Function:
    """`exp(x) / sum(exp(x))`: scores as probabilities, without overflow.

    To train, give the scores themselves to `cross_entropy_with_softmax`.

    Args:
        x: The scores.
        axis: The static axis along which the result sums to 1. By default the whole sample does, not its last axis;
            but in an operand without dynamic axes, each line along the last axis does.
        name: A name for the node.

    Examples:
        >>> x, ones = C.input_variable((2, 2)), np.ones((1, 2, 2), np.float32)
        >>> C.softmax(x).eval(ones)
        array([[[0.25, 0.25],
                [0.25, 0.25]]], dtype=float32)
        >>> C.softmax(x, axis=-1).eval(ones)
        array([[[0.5, 0.5],
                [0.5, 0.5]]], dtype=float32)
    """
    x, stored = as_operand(x), stored_axis(axis)
    if stored == ALL_STATIC or (stored == Axis(0) and len(x.shape) == 1 and x.shape != UNKNOWN_SHAPE):
        return apply("Softmax", [x], None if axis is None else {"axis": stored}, name)
    if not stored.is_static_axis:
        raise RuntimeError(f"softmax takes a static axis, got {axis}; sequence.softmax runs along a sequence.")

    def body(formal: Variable) -> Function:
        weights = exp(formal - reduce_elements(formal, "Max", stored))
        return weights / reduce_elements(weights, "Sum", stored)

    return block("Softmax", body, [x], {"axis": stored}, name)


def log_softmax(x: Operand, axis: Any = None, name: str = "") -> Function:
    """`x - log(sum(exp(x)))`: the logarithm of the softmax, without overflow.

    Args:
        x: The scores.
        axis: A static axis or the batch axis. By default the last static one, unlike in `softmax`.
        name: A name for the node.

    Examples:
        >>> C.log_softmax([[0, 0], [0, -50]]).eval().round(2)
        array([[ -0.69,  -0.69],
               [  0.  , -50.  ]], dtype=float32)
    """
    stored = stored_axis(-1 if axis is None else axis)
    if stored.is_sequence_axis or stored == ALL:
        raise RuntimeError(f"log_softmax takes a static axis or the batch axis, got {axis}.")

    def body(formal: Variable) -> Function:
        peak = reduce_elements(formal, "Max", stored)
        return formal - peak - log(reduce_elements(exp(formal - peak), "Sum", stored))

    return block("LogSoftmax", body, [x], {"axis": stored}, name)

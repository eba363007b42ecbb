"""Ops along the sequence axis, known as `cntk.sequence`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from cntk._base.axes import BATCH, SEQUENCE, Axis, stored_axis
from cntk._base.borrowed import borrowed
from cntk._base.deprecation import warn_older
from cntk._base.options import default_override_or, option
from cntk._function.function import Function, combined
from cntk._graph.primitives.sequences import ADDING, NO_MASK, PADDING, SCALING
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import Operand, apply, as_operands, block
from cntk.ops._elementwise import element_divide
from cntk.ops._reductions import reduce_elements
from cntk.ops._structure import alias

__all__ = [
    "broadcast_as",
    "delay",
    "first",
    "future_value",
    "gather",
    "input",
    "input_variable",
    "is_first",
    "is_last",
    "last",
    "past_value",
    "reduce_max",
    "reduce_sum",
    "scatter",
    "slice",
    "softmax",
    "unpack",
    "where",
]
__getattr__ = borrowed(globals(), "Axis default_override_or get_data_type sanitize_axis sanitize_input typemap")

AxisInfo = tuple[int, int] | None


def input_variable(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE,
    name: str = "",
) -> Variable:
    """A variable that sequences are fed to: a list with an array `(steps, *shape)` for each, of any lengths.

    There is no padding to add or mask. Ops and layers work on each step, and `eval` gives sequences as such a list.

    Args:
        shape: The shape of one step, or its size if it is a vector.
        dtype: `np.float32`, `np.float64` or `np.float16`. Follows `default_options`.
        needs_gradient: Whether `grad` and `backward` can give a gradient for this input.
        is_sparse: Whether it is fed sparse data: SciPy's CSR matrices, `Value.one_hot`, or a sparse stream of a reader.
        sequence_axis: The axis of the steps. Inputs that share one must be fed equal lengths, so give an input with
            lengths of its own an `Axis("name")`.
        name: A name, which can stand for the variable when data is fed.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> (x * 10).eval([np.float32([1, 2, 3]), np.float32([4])])
        [array([10., 20., 30.], dtype=float32), array([40.], dtype=float32)]
    """
    dtype = option(input_variable, "dtype", dtype)
    return Variable(shape, dtype, needs_gradient, is_sparse, [BATCH, sequence_axis], name)


def input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE,
    name: str = "",
) -> Variable:
    """The older name of `sequence.input_variable`. It gives a DeprecationWarning.

    Args:
        shape: The shape of one step.
        dtype: The element type. Follows `default_options`.
        needs_gradient: Whether a gradient can be had for this input.
        is_sparse: Whether it is fed sparse data.
        sequence_axis: The axis of the steps.
        name: A name for the variable.
    """
    warn_older("sequence.input", "cntk.sequence.input_variable")
    return input_variable(shape, dtype, needs_gradient, is_sparse, sequence_axis, name)


def past_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """The sequence shifted later: step `t` of the result is step `t - time_step` of `x`.

    This op closes the loop of a recurrence; `layers.Recurrence` builds one.

    Args:
        x: The sequence.
        initial_state: What stands in before the first step, by default 0: a number, a tensor, or an operand with one
            value for each sequence. Of a sequence on another axis, the last step is taken.
        time_step: How many steps to shift by, at least 1.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.past_value(x, initial_state=9).eval([np.float32([1, 2, 3])])
        [array([9., 1., 2.], dtype=float32)]
    """
    return apply("PastValue", [x, 0 if initial_state is None else initial_state], {"offset": time_step}, name)


def future_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """The sequence shifted earlier: step `t` of the result is step `t + time_step` of `x`.

    Args:
        x: The sequence.
        initial_state: What stands in beyond the end of the sequence, by default 0: a number, a tensor, or an operand
            with one value for each sequence.
        time_step: How many steps to shift by, at least 1.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.future_value(x).eval([np.float32([1, 2, 3])])
        [array([2., 3., 0.], dtype=float32)]
    """
    return apply("FutureValue", [x, 0 if initial_state is None else initial_state], {"offset": time_step}, name)


def delay(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Any:
    """The sequence shifted either way: step `t` of the result is step `t - time_step` of `x`.

    Args:
        x: The sequence.
        initial_state: What stands in beyond the end of the sequence, by default 0: a number, a tensor, or an operand
            with one value for each sequence.
        time_step: A positive one gives `past_value`, a negative one `future_value`, and 0 gives `x` itself.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.delay(x, time_step=-2).eval([np.float32([1, 2, 3])])
        [array([3., 0., 0.], dtype=float32)]
    """
    if time_step:
        return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)
    return alias(x, name) if name else x


def _dynamic(op: str, seq: Operand) -> Variable:
    (variable,) = as_operands(seq)
    if not variable.dynamic_axes:
        raise ValueError(f"sequence.{op} needs a sequence, got {variable}.")
    return variable


def _near_end(seq: Variable, steps: int) -> Function:
    """1 on the first `steps` frames, or for a negative number on as many last ones, and 0 on the rest."""
    zeros = apply("ReconcileDynamicAxis", [scalar(0), seq])
    return apply("PastValue" if steps > 0 else "FutureValue", [zeros, scalar(1)], {"offset": abs(steps)})


def _rows(source: Operand, condition: Operand, info: AxisInfo) -> Function:
    """The rows of `source` that a condition selects."""
    if info is not None and (not isinstance(info, tuple | list) or len(info) != 2):
        raise TypeError(f"new_sequence_axis_typeinfo must be a pair (factor, offset), got {info!r}.")
    steps = apply("Where", [condition], None if info is None else {SCALING: info[0], ADDING: info[1]})
    return apply("PackedIndex", [source, steps])


def is_first(seq: Operand, name: str = "") -> Function:
    """A sequence of scalars: 1 at the first step of `seq`, and 0 at the others.

    Args:
        seq: The sequence.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.is_first(x).eval([np.float32([5, 6, 7])])
        [array([1., 0., 0.], dtype=float32)]
    """
    return block("Sequence::IsFirst", lambda x: _near_end(x, 1), [_dynamic("is_first", seq)], name=name)


def is_last(seq: Operand, name: str = "") -> Function:
    """A sequence of scalars: 1 at the last step of `seq`, and 0 at the others.

    Args:
        seq: The sequence.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.is_last(x).eval([np.float32([5, 6, 7])])
        [array([0., 0., 1.], dtype=float32)]
    """
    return block("Sequence::IsLast", lambda x: _near_end(x, -1), [_dynamic("is_last", seq)], name=name)


def slice(seq: Operand, begin_index: int, end_index: int, name: str = "") -> Function:
    """A range of the steps of each sequence. None may come out empty.

    The result has a sequence axis of its own, or none if the indices make it one step long whatever the data.

    Args:
        seq: The sequence.
        begin_index: The first step. A negative one counts from the end.
        end_index: The step after the last. A negative one counts from the end, and 0 is the end itself.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.slice(x, 1, 0).eval([np.float32([1, 2, 3]), np.float32([4, 5])])
        [array([2., 3.], dtype=float32), array([5.], dtype=float32)]
    """
    variable, begin, end = _dynamic("slice", seq), operator.index(begin_index), operator.index(end_index)
    if not begin and not end:
        return Function._composite(variable._node) if variable._node else combined([variable], "")

    def body(x: Variable) -> Function:
        def side(index: int, inverted: bool) -> Any:
            return apply("Minus", [scalar(1), _near_end(x, index)]) if inverted else _near_end(x, index)

        sides = [side(index, inverted) for index, inverted in ((begin, begin > 0), (end, end < 0)) if index]
        inside = apply("ElementTimes", sides) if len(sides) == 2 else sides[0]
        return apply("GatherPacked", [x, _rows(x, inside, (int(end <= begin), end - begin))])

    return block("Sequence::Slice", body, [variable], name=name)


def first(seq: Operand, name: str = "") -> Function:
    """The first step of each sequence. The result has no sequence axis.

    Args:
        seq: The sequence.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.first(x).eval([np.float32([1, 2, 3]), np.float32([4, 5])])
        array([1., 4.], dtype=float32)
    """
    return slice(seq, 0, 1, name)


def last(seq: Operand, name: str = "") -> Function:
    """The last step of each sequence, whatever its length. The result has no sequence axis.

    Args:
        seq: The sequence.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.last(x).eval([np.float32([1, 2, 3]), np.float32([4, 5])])
        array([3., 5.], dtype=float32)
    """
    return slice(seq, -1, 0, name)


def where(condition: Operand, name: str = "") -> Function:
    """The indices of the steps at which a condition holds, on a new sequence axis. No sequence may come out empty.

    Args:
        condition: A sequence of scalars that say how often each index is repeated. Fractions add up over the steps.
        name: A name for the node.

    Examples:
        >>> flags = C.sequence.input_variable(())
        >>> C.sequence.where(flags).eval([np.float32([0, 1, 0, 2])])
        [array([1., 3., 3.], dtype=float32)]
    """
    return apply("Where", [condition], name=name)


def gather(seq: Operand, condition: Operand, new_sequence_axis_typeinfo: AxisInfo = None, name: str = "") -> Function:
    """The steps at which a condition holds, on a new sequence axis that all results of this condition share.

    Args:
        seq: The sequence.
        condition: A sequence of scalars as long as `seq`: 0 drops a step, 1 keeps it, and more repeats it, as in
            `where`.
        new_sequence_axis_typeinfo: A pair `(a, b)` which declares that `n` steps give `a * n + b`. Results with equal
            pairs share their axis, even if their conditions differ.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.gather(x, C.greater(x, 4)).eval([np.float32([5, 1, 7])])
        [array([5., 7.], dtype=float32)]
    """

    def body(x: Variable, flags: Variable) -> Function:
        return apply("GatherPacked", [x, _rows(x, flags, new_sequence_axis_typeinfo)])

    return block("Sequence::Gather", body, [seq, condition], name=name)


def scatter(seq: Operand, condition: Operand, new_sequence_axis_typeinfo: AxisInfo = None, name: str = "") -> Function:
    """The reverse of `gather`: the steps of `seq` put where a condition holds, with zeros between them.

    Args:
        seq: A sequence with a step for each index in `where(condition)`. Steps with the same index are added.
        condition: A sequence of scalars. The result has its axis and lengths.
        new_sequence_axis_typeinfo: The pair that was given to `gather`, if any.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> large = C.greater(x, 4)
        >>> C.sequence.scatter(C.sequence.gather(x, large), large).eval([np.float32([5, 1, 7])])
        [array([5., 0., 7.], dtype=float32)]
    """

    def body(x: Variable, flags: Variable) -> Function:
        return apply("ScatterPacked", [x, _rows(flags, flags, new_sequence_axis_typeinfo), flags])

    return block("Sequence::Scatter", body, [seq, condition], name=name)


def unpack(x: Operand, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Each sequence as one tensor, padded to the longest of the minibatch, so that ops can work across its steps.

    The sequence axis becomes the first static axis, of size `FreeDimension`. `to_sequence_like` is the reverse.

    Args:
        x: The sequence.
        padding_value: The number that fills the places after a sequence's end.
        no_mask_output: Whether to leave out the second output, which is 1 for real steps and 0 for padding.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.unpack(x, -1, no_mask_output=True).eval([np.float32([1, 2, 3]), np.float32([4])])
        array([[ 1.,  2.,  3.],
               [ 4., -1., -1.]], dtype=float32)
    """
    return apply("UnpackSequenceOp", [x], {PADDING: padding_value, NO_MASK: no_mask_output}, name)


def broadcast_as(operand: Operand, broadcast_as_operand: Operand, name: str = "") -> Function:
    """One value for each sequence, repeated at every step of it.

    Args:
        operand: The values, with a batch axis or no dynamic axis.
        broadcast_as_operand: The sequence whose axis and lengths the result has. Its values are not used.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.broadcast_as(C.sequence.last(x), x).eval([np.float32([1, 2, 3])])
        [array([3., 3., 3.], dtype=float32)]
    """
    operands = [operand, broadcast_as_operand]
    return block("Sequence::BroadcastAs", lambda *both: apply("ReconcileDynamicAxis", both), operands, name=name)


def _reduce(seq: Operand, kind: str, neutral: float, name: str) -> Function:
    def body(x: Variable) -> Function:
        return reduce_elements(unpack(x, neutral, True, name), kind, stored_axis(0), keep=False)

    return block("Sequence::ReduceElements", body, [seq], name=name)


def reduce_sum(seq: Operand, name: str = "") -> Function:
    """The sum of the steps of each sequence. The result has the shape of one step, and no sequence axis.

    Args:
        seq: The sequence.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.reduce_sum(x).eval([np.float32([1, 2, 3]), np.float32([4, 5])])
        array([6., 9.], dtype=float32)
    """
    return _reduce(seq, "Sum", 0, name)


def reduce_max(seq: Operand, name: str = "") -> Function:
    """The maximum over the steps of each sequence, element by element. The result has no sequence axis.

    Args:
        seq: The sequence.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.reduce_max(x).eval([np.float32([1, 3, 2]), np.float32([-4, -5])])
        array([ 3., -4.], dtype=float32)
    """
    return _reduce(seq, "Max", -math.inf, name)


def softmax(seq: Operand, name: str = "") -> Function:
    """The softmax over the steps of each sequence, for each element of a step on its own, as attention needs it.

    Args:
        seq: The scores.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(())
        >>> C.sequence.softmax(x).eval([np.float32([3, 3]), np.float32([8])])
        [array([0.5, 0.5], dtype=float32), array([1.], dtype=float32)]
    """

    def body(x: Variable) -> Function:
        weights = apply("Exp", [apply("Minus", [x, broadcast_as(reduce_max(x), x)])])
        return element_divide(weights, broadcast_as(reduce_sum(weights), x))

    return block("Sequence::Softmax", body, [seq], name=name)

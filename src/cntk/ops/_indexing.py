"""Ops that turn indices into data or data into indices, and tensors that follow from a shape alone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cntk._base.axes import Axis
from cntk._base.deprecation import warn_older
from cntk._base.dictionary import SizeT
from cntk._function.function import Function
from cntk._graph.variables import Variable
from cntk._values.value import Value
from cntk.ops._build import Operand, apply, as_operand, block, broadcast_op, dtype_of
from cntk.ops._shaping import static_axis, swapaxes
from cntk.ops._structure import combine

__all__ = ["eye_like", "gather", "one_hot", "ones_like", "top_k", "zeros_like"]


class _OneHotOfLists(Function):
    """The op on constant indices, as in 2.7. Fed to a variable, it counts as the minibatch that the betas made."""

    _lists: tuple[Any, Any]

    @property
    def data(self) -> Value:
        warn_older("Feeding one_hot(lists, num_classes)", "cntk.Value.one_hot")
        return Value.one_hot(*self._lists)


def _taking_lists(op: Callable[..., Function]) -> Callable[..., Any]:
    """Extend the op to the calls of the betas, whose `one_hot` was today's `Value.one_hot`."""

    @functools.wraps(op)
    def either(*args: Any, **kwargs: Any) -> Any:
        lists = args[0] if args and isinstance(args[0], list) else []
        is_ragged = len({len(item) for item in lists if hasattr(item, "__len__")}) > 1
        if is_ragged or not kwargs.keys().isdisjoint(("batch", "dtype", "device")):
            warn_older("one_hot(lists, num_classes)", "cntk.Value.one_hot")
            return Value.one_hot(*args, **kwargs)
        result: Any = op(*args, **kwargs)
        if lists:
            result.__class__, result._lists = _OneHotOfLists, (lists, args[1] if args[1:] else kwargs["num_classes"])
        return result

    return either


@_taking_lists
def one_hot(x: Operand, num_classes: int, sparse_output: bool = False, axis: Any = -1, name: str = "") -> Function:
    """Each index as a vector with a 1 at that index, along a new axis. To make data to feed, use `Value.one_hot`.

    Args:
        x: The indices, from 0. One that is out of range gives all zeros.
        num_classes: The size of the new axis.
        sparse_output: Whether the result is sparse, which makes a following `times` a lookup. It is only if the new
            axis is the last.
        axis: Where the new axis is in the result. By default last.
        name: A name for the node.

    Examples:
        >>> C.one_hot([2, 0], 3).eval()
        array([[0., 0., 1.],
               [1., 0., 0.]], dtype=float32)
    """
    attrs = {"numClass": num_classes, "oneHotOutputSparse": sparse_output, "onehotAxis": static_axis("one_hot", axis)}
    return apply("OneHotOp", [x], attrs, name)


def gather(reference: Operand, indices: Operand, axis: Any = None, name: str = "") -> Function:
    """The slices of `reference` at some indices, like NumPy's `take`.

    The result has the shape `indices.shape + reference.shape[1:]`, if the axis is the first.

    Args:
        reference: The table. It gets the gradient.
        indices: Whole numbers from 0, held as floats. One that is negative or too large is an error.
        axis: The static axis of `reference` that is indexed. By default the first.
        name: A name for the node.

    Examples:
        >>> C.gather(C.constant([[1, 2], [3, 4], [5, 6]]), C.constant([2, 0])).eval()
        array([[5., 6.],
               [1., 2.]], dtype=float32)
    """
    typed_by = indices if isinstance(indices, Variable | Function) else reference
    operands = [as_operand(each, dtype_of(reference, typed_by)) for each in (indices, reference)]
    if axis is None:
        return broadcast_op("Gather", operands, name=name)
    attrs = {"axis": static_axis("gather", axis)}
    if attrs["axis"] == Axis(-1):
        return broadcast_op("Gather", operands, attrs, name)

    def body(places: Variable, table: Variable) -> Function:
        return swapaxes(gather(swapaxes(table, 0, axis), places, name=f"{name}_inner"), 0, axis)

    return block("GatherOp", body, operands, attrs, name)


def top_k(x: Operand, k: int, axis: Any = -1, name: str = "") -> Function:
    """The `k` largest elements along a static axis, largest first. Of equal ones the earlier comes first.

    Args:
        x: The operand.
        k: How many to take.
        axis: The axis, by default the last.
        name: A name for the node.

    Returns:
        A function with two outputs: the elements, and their indices as floats.

    Examples:
        >>> values, indices = C.top_k([4, 9, 1, 7], 2).outputs
        >>> C.combine(indices).eval()
        array([1., 3.], dtype=float32)
    """
    attrs = {"axis": static_axis("top_k", axis), "numItems": k}
    if attrs["axis"] == Axis(0):
        return apply("TopK", [x], attrs, name)

    def body(formal: Variable) -> Function:
        found = top_k(swapaxes(formal, -1, axis), k, name=name)
        return combine([swapaxes(output, -1, axis) for output in found.outputs])

    return block("TopK", body, [x], {**attrs, "numItems": SizeT(k)}, name)


def zeros_like(x: Operand, name: str = "") -> Function:
    """Zeros with the shape, element type and dynamic axes of `x`.

    Args:
        x: The operand. Its values are not used.
        name: A name for the node.

    Examples:
        >>> C.zeros_like([4, 5]).eval()
        array([0., 0.], dtype=float32)
    """
    return apply("ConstantOp", [x], {"fillValue": 0}, name)


def ones_like(x: Operand, name: str = "") -> Function:
    """Ones with the shape, element type and dynamic axes of `x`.

    Args:
        x: The operand. Its values are not used.
        name: A name for the node.

    Examples:
        >>> C.ones_like([4, 5]).eval()
        array([1., 1.], dtype=float32)
    """
    return apply("ConstantOp", [x], {"fillValue": 1}, name)


def eye_like(x: Operand, sparse_output: bool = True, name: str = "") -> Function:
    """A matrix with ones on its diagonal and zeros elsewhere, in the shape of `x`.

    Args:
        x: An operand with two static axes and no dynamic one, or with one and the batch axis. Its values are not used.
        sparse_output: Whether the result is sparse.
        name: A name for the node.
    """
    return apply("EyeLikeOp", [x], {"OutputSparse": sparse_output}, name)

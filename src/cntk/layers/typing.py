"""Types for the arguments of a `@Function`, as in `def loss(x: Sequence[Tensor[3]], y: SparseTensor[10])`.

A type is a dictionary of arguments for `input_variable`, so `input_variable(**Tensor[3])` makes an input of it.

Example:
    >>> from cntk.layers.typing import Sequence, Signature, Tensor
    >>> @C.Function
    ... @Signature(Sequence[Tensor[3]])
    ... def total(steps):
    ...     return C.sequence.reduce_sum(steps)
    >>> total.shape
    (3,)
"""

from __future__ import annotations

from typing import Any

from cntk._base.axes import BATCH, SEQUENCE, Axis
from cntk._base.borrowed import borrowed
from cntk._base.shapes import FLOATS, UNKNOWN_SHAPE
from cntk._function.tracing import Signature
from cntk._graph.specs import TypeRecord

__all__ = [
    "ParameterTensor", "Sequence", "SequenceOver", "SequenceOverMeta", "Signature", "SparseTensor", "Tensor", "tensor",
]  # fmt: skip
__getattr__ = borrowed(globals(), "Axis Record Variable _as_tuple get_python_function_arguments sanitize_shape")


class _TensorFamily:
    """Indexed by sizes, which an element type such as `np.float64` may precede."""

    def __init__(self, is_sparse: bool, *axes: Axis) -> None:
        self._is_sparse, self._axes = is_sparse, axes

    def __getitem__(self, sizes: Any) -> TypeRecord:
        shape, dtype = sizes if isinstance(sizes, tuple) else (sizes,), None
        if shape and any(shape[0] is each for each in FLOATS):
            dtype, shape = shape[0], shape[1:]
        return TypeRecord(shape, dtype, is_sparse=self._is_sparse, dynamic_axes=list(self._axes))


class _SequenceFamily:
    """Indexed by the type of one step."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis

    def __getitem__(self, item_type: Any) -> TypeRecord:
        step = TypeRecord._sanitize(item_type)
        if not isinstance(step, TypeRecord) or len(step.get("dynamic_axes", ())) > 1:
            raise TypeError(f"The steps of a sequence have a type such as Tensor[3] or float, got {item_type}.")
        return TypeRecord(**{**step, "dynamic_axes": [BATCH, self._axis]})


class SequenceOverMeta(type):
    """Lets `SequenceOver` be indexed."""

    def __getitem__(cls, axis: Axis) -> _SequenceFamily:
        return _SequenceFamily(axis)


class SequenceOver(metaclass=SequenceOverMeta):
    """`SequenceOver[axis][Tensor[3]]` is a sequence on an axis of its own."""


Tensor = _TensorFamily(False, BATCH)
"""`Tensor[3, 4]` is dense data with a batch axis."""
SparseTensor = _TensorFamily(True, BATCH)
"""`SparseTensor[10]` is sparse data with a batch axis."""
ParameterTensor = _TensorFamily(False)
"""`ParameterTensor[3, 4]` has no dynamic axes."""
Sequence = _SequenceFamily(SEQUENCE)
"""`Sequence[Tensor[3]]` is a sequence on the default axis."""
tensor = Tensor[UNKNOWN_SHAPE]
"""Dense data of a shape that is not known yet."""

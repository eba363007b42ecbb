"""What is known of a variable's type, and its form in signatures."""

from __future__ import annotations

import typing
from typing import Any, NamedTuple

import numpy as np

from cntk._base.axes import BATCH, SEQUENCE, UNKNOWN_AXES, Axes
from cntk._base.options import Record
from cntk._base.shapes import FLOATS, UNKNOWN_SHAPE, DType, Shape


class Spec(NamedTuple):
    """A variable's type. Shape, element type and dynamic axes may each be unknown while placeholders remain."""

    shape: Shape = UNKNOWN_SHAPE
    dtype: DType | None = None
    axes: Axes = UNKNOWN_AXES
    needs_gradient: bool = False
    is_sparse: bool = False

    @property
    def is_sequence(self) -> bool:
        """Whether there is a sequence axis after the batch axis."""
        return len(self.axes) == 2

    def over(self, earlier: Spec) -> Spec:
        """This type, with what it does not know taken from an earlier one."""
        return Spec(
            earlier.shape if self.shape == UNKNOWN_SHAPE else self.shape,
            self.dtype or earlier.dtype,
            earlier.axes if self.axes == UNKNOWN_AXES else self.axes,
            self.needs_gradient,
            self.is_sparse,
        )


class TypeRecord(Record):
    """A type in a function's signature, such as `Sequence[Tensor[3]]`: those arguments of `input_variable` it fixes."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = None,
        needs_gradient: bool | None = None,
        is_sparse: bool | None = None,
        dynamic_axes: Any = None,
    ) -> None:
        names = ("shape", "dtype", "needs_gradient", "is_sparse", "dynamic_axes")
        given = zip(names, (shape, dtype, needs_gradient, is_sparse, dynamic_axes), strict=True)
        super().__init__(**{name: value for name, value in given if value is not None})

    def __call__(self) -> None:
        """Refuse: a type is not a variable."""
        raise TypeError(f"{self} is a type; make a variable of it with input_variable(**{self}).")

    def __str__(self) -> str:
        shape, dtype, axes = self.get("shape", UNKNOWN_SHAPE), self.get("dtype"), self.get("dynamic_axes", ())
        element = f"np.{np.dtype(dtype).name}" if dtype is not None else "float"
        if shape in (UNKNOWN_SHAPE, ()):
            text = "tensor" if shape else element
        else:
            family = "Sparse" if self.get("is_sparse") else "" if axes else "Parameter"
            sizes = [element] * (element not in ("float", "np.float32")) + [str(size) for size in shape]
            text = f"{family}Tensor[{','.join(sizes)}]"
        for axis in axes:
            if axis != BATCH:
                text = (
                    f"Sequence[{text}]" if axis in (SEQUENCE, *UNKNOWN_AXES) else f"SequenceOver[{axis.name}][{text}]"
                )
        return text

    @property
    def shape_is_known(self) -> bool:
        """Whether the type has a shape."""
        return self.get("shape", UNKNOWN_SHAPE) != UNKNOWN_SHAPE

    @staticmethod
    def _sanitize(annotation: Any) -> Any:
        """Read `float` and NumPy's float types as scalar types, and leave anything else as it is."""
        if typing.get_origin(annotation) is not None:
            raise TypeError(f"{annotation} is from Python's typing module; use the types in cntk.layers.typing.")
        if annotation is float or any(annotation is dtype for dtype in FLOATS):
            return TypeRecord((), None if annotation is float else annotation, None, False, [BATCH])
        return annotation

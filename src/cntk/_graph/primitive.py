"""Declaring a primitive: its name, its code in files, its attributes and its type rules.

A primitive is declared once, in `primitives/`. Kernels, ONNX rules and legacy loading attach to its name by tables
in their own folders. Operands are always in the stored order, and shapes in Python's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cntk._base.axes import UNKNOWN_AXES, Axes, normalized_axis, position
from cntk._base.dictionary import Converter
from cntk._base.shapes import UNKNOWN_SHAPE, DType, Shape
from cntk._graph.specs import Spec
from cntk._graph.variables import Constant, Stored, Variable, source_of


class InferenceContext:
    """One use of a primitive, as its type rules see it. Rules may add to `attrs`, but only by replacing entries.

    `operands` is empty when the runtime asks for the shapes that follow from one binding of the free sizes.
    """

    def __init__(self, specs: Sequence[Spec], attrs: dict[str, Any], operands: Sequence[Variable] = ()) -> None:
        self.specs, self.attrs, self.operands = list(specs), attrs, operands
        self.shapes = [spec.shape for spec in specs]

    def refine(self, index: int, shape: Shape) -> None:
        """Give the sizes just worked out to an operand that is a parameter or constant and still lacks them."""
        if self.operands and shape != self.shapes[index]:
            operand = source_of(self.operands[index])
            if isinstance(operand, Stored) and operand._view is None:
                operand._spec = operand._spec._replace(shape=tuple(shape))
                self.shapes[index] = operand.shape

    def axis(self, key: str, rank: int) -> int:
        """The Python position of the static axis in attribute `key`, which from now on counts from the right."""
        self.attrs[key] = normalized_axis(self.attrs[key], rank)
        return position(self.attrs[key], rank)


def common_axes(context: InferenceContext) -> Axes:
    """The usual rule: all operands that have dynamic axes have the same, and so has the output."""
    found: Axes = ()
    for spec in context.specs:
        if spec.axes and spec.axes != found:
            if found in ((), UNKNOWN_AXES):
                found = spec.axes
            elif spec.axes != UNKNOWN_AXES:
                raise RuntimeError("the operands have different dynamic axes; see reconcile_dynamic_axes")
    return found


def no_axes(context: InferenceContext) -> Axes:
    """The rule for an output that stands for the whole minibatch."""
    return ()


def axes_of(index: int) -> Callable[[InferenceContext], Axes]:
    """The rule for an output with the dynamic axes of one operand."""
    return lambda context: context.specs[index].axes


def common_dtype(context: InferenceContext) -> DType | None:
    """The usual rule: constants give way to the other operands, which must agree."""
    if len(given := {spec.dtype for spec in context.specs}) == 1:
        return given.pop()
    leading = [spec for index, spec in enumerate(context.specs) if not _is_constant(context, index)]
    leading = leading or [spec for spec in context.specs if spec.dtype is not None][:1]
    known = [spec.dtype for spec in leading if spec.dtype is not None]
    if len(set(known)) > 1:
        raise ValueError(f"the operands have different data types, {' and '.join(kind.__name__ for kind in known)}")
    return known[0] if known else None


def _is_constant(context: InferenceContext, index: int) -> bool:
    return bool(context.operands) and isinstance(source_of(context.operands[index]), Constant)


def same_shape(context: InferenceContext) -> Shape:
    """The rule for an output shaped like the first operand."""
    return context.shapes[0]


ShapeRule = Callable[[InferenceContext], Any]
"""Returns the output's shape, or a list of shapes where there are several outputs."""


@dataclass(frozen=True, eq=False)
class Primitive:
    """One of CNTK's primitive ops. Rules raise ValueError or RuntimeError, whichever CNTK does."""

    name: str
    code: int
    arity: int | range
    shape: ShapeRule
    attributes: Mapping[str, Converter] = field(default_factory=dict)
    """Converters to the types that files need. Attributes not listed here are kept as they are."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What an attribute means when an old file lacks it."""
    axes: Callable[[InferenceContext], Axes] = common_axes
    dtype: Callable[[InferenceContext], DType | None] = common_dtype
    extra_outputs: Callable[[Mapping[str, Any]], Sequence[str]] = lambda attrs: ()
    """Suffixes for the names of outputs after the first. These outputs have no gradient."""
    guesses: bool = False
    """Whether the shape rule can work with some operand shapes unknown, which is how types get round a cycle."""
    swapped: bool = False
    """Whether Python lists the two operands in the opposite order."""
    mixed_dtypes: bool = False
    """Whether constant operands keep their own element type."""
    new_layout: bool = False
    """Whether the op decides the lengths of its output's sequences."""
    stepwise: bool = True
    """Whether the op can run on one time step at a time, inside a recurrence."""

    def convert(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes with defaults filled in and each in its proper type."""
        converted = {**self.defaults, **attrs}
        for key in converted.keys() & self.attributes.keys() if converted else ():
            try:
                converted[key] = self.attributes[key](converted[key])
            except (TypeError, ValueError, OverflowError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{self.name}: bad value for {key}: {error}.") from None
        return converted

    def output_shapes(self, context: InferenceContext) -> list[Shape]:
        """The shape of each output."""
        shapes = self.shape(context)
        return [tuple(shape) for shape in (shapes if isinstance(shapes, list) else [shapes])]

    def infer(self, context: InferenceContext) -> list[Spec]:
        """The type of each output, as far as the operands' types tell it."""
        dtype, axes = self.dtype(context), self.axes(context)
        unknown = context.shapes.count(UNKNOWN_SHAPE)
        if not unknown or (self.guesses and unknown < len(context.shapes) and axes != UNKNOWN_AXES):
            shapes = self.output_shapes(context)
        else:
            shapes = [UNKNOWN_SHAPE] * (1 + len(self.extra_outputs(context.attrs)))
        for operand in map(source_of, context.operands) if dtype else ():
            if operand._spec.dtype is None and isinstance(operand, Stored):
                operand._spec = operand._spec._replace(dtype=dtype)
        needs_gradient = any(spec.needs_gradient for spec in context.specs)
        return [Spec(shape, dtype, axes, needs_gradient and index == 0) for index, shape in enumerate(shapes)]


PRIMITIVES: dict[str, Primitive] = {}
"""Every primitive by name. Importing `cntk._graph.primitives` fills it."""

MANY = range(1, 2**31)
"""The arity of an op that takes any number of operands."""


def declare(name: str, code: int, arity: int | range, shape: ShapeRule, **details: Any) -> Primitive:
    """Add a primitive to the table."""
    PRIMITIVES[name] = Primitive(name, code, arity, shape, **details)
    return PRIMITIVES[name]


def primitive(name: str, code: int, arity: int | range, **details: Any) -> Callable[[ShapeRule], ShapeRule]:
    """`declare` as a decorator of the shape rule."""
    return lambda shape: declare(name, code, arity, shape, **details).shape

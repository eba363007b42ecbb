"""Primitives that work element by element, with NumPy's broadcasting."""

from __future__ import annotations

from cntk._base.shapes import FREE, INFERRED, UNKNOWN_SHAPE, Shape, as_dtype
from cntk._graph.primitive import InferenceContext, declare, same_shape

UNARY = {
    "Negate": 0, "Sigmoid": 1, "Tanh": 2, "ReLU": 3, "Exp": 4, "Log": 5, "Sqrt": 6, "Floor": 7, "Abs": 8,
    "Reciprocal": 9, "Sin": 54, "Cos": 55, "Pass": 56, "NoOp": 62, "StopGradient": 64, "ELU": 65, "StableSigmoid": 75,
    "Sinh": 77, "Cosh": 78, "Asin": 81, "Acos": 82, "Atanh": 85, "Asinh": 86, "StraightThrough": 94, "Tan": 95,
    "Atan": 96,
}  # fmt: skip
BINARY = {
    "Plus": 19, "Minus": 20, "ElementTimes": 21, "Equal": 22, "NotEqual": 23, "Less": 24, "LessEqual": 25,
    "Greater": 26, "GreaterEqual": 27, "LogPlus": 52, "Pow": 69,
}  # fmt: skip


def _joint_size(left: int, right: int) -> int | None:
    if left == right:
        return left
    if {left, right} == {FREE, INFERRED}:
        raise ValueError("a size cannot be inferred from a free one")
    for weak in (1, INFERRED, FREE):
        if weak in (left, right):
            strong = right if left == weak else left
            return 1 if strong == INFERRED else strong
    return None


def broadcast(context: InferenceContext, count: int | None = None) -> Shape:
    """The shape to which the first `count` operands, or all, broadcast. Their inferred sizes are filled in.

    An unknown shape is taken to be that of the others, unless these are single numbers and so tell nothing.
    """
    shapes = context.shapes[:count]
    joint: Shape = ()
    for shape in shapes:
        if shape not in (joint, UNKNOWN_SHAPE):
            short, long = sorted((joint, shape), key=len)
            lead = len(long) - len(short)
            sizes = [_joint_size(*pair) for pair in zip(short, long[lead:], strict=True)]
            if None in sizes:
                raise RuntimeError(f"the shapes {joint} and {shape} cannot be broadcast together")
            joint = (*long[:lead], *(size for size in sizes if size is not None))
    if joint in ((), (1,)) and UNKNOWN_SHAPE in shapes:
        return UNKNOWN_SHAPE
    for index, shape in enumerate(shapes):
        if shape == UNKNOWN_SHAPE:
            context.refine(index, joint)
        elif INFERRED in shape:
            pairs = zip(shape, joint[len(joint) - len(shape) :], strict=True)
            context.refine(index, tuple(size if own == INFERRED else own for own, size in pairs))
    return joint


for _name, _code in UNARY.items():
    declare(_name, _code, 1, same_shape)
for _name, _code in BINARY.items():
    declare(_name, _code, 2, broadcast, guesses=True)
declare("Clip", 41, 3, broadcast, guesses=True)
declare("Select", 42, 3, broadcast, guesses=True)
declare("ConstantOp", 89, 1, same_shape, attributes={"fillValue": float})
declare(
    "Cast",
    91,
    1,
    same_shape,
    attributes={"newDataType": int},
    dtype=lambda context: as_dtype(context.attrs["newDataType"]),
    mixed_dtypes=True,
)

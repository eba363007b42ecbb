"""Writes a loop as C, in floats or in integers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from recntk.c.codegen.text import c_float, indented
from recntk.c.ir import (
    Apply,
    Argument,
    Expression,
    IntegerLoop,
    Loop,
    View,
)

_FROM_LIBM = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Sin Sinh Sqrt Tan Trunc"
OPERATIONS = {name: name.lower() + "f({0})" for name in _FROM_LIBM.split()} | {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Neg": "-({0})",
    "Abs": "fabsf({0})",
    "Round": "rintf({0})",
    "Pow": "powf({0}, {1})",
    "Fmod": "fmodf({0}, {1})",
    "Max": "at_least({0}, {1})",
    "Min": "at_most({0}, {1})",
    "Larger": "{1} != {1} ? {1} : at_least({0}, {1})",
    "Smaller": "{1} != {1} ? {1} : at_most({0}, {1})",
    "Sign": "{0} > 0 ? 1.0f : {0} < 0 ? -1.0f : {0}",
    "Sigmoid": "sigmoid({0})",
    "Tanh": "hyperbolic_tangent({0})",
    "Softplus": "at_least({0}, 0.0f) + log1pf(expf(-fabsf({0})))",
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "IsNaN": "{0} != {0}",
    "Not": "{0} == 0",
    "And": "({0} != 0) & ({1} != 0)",
    "Or": "({0} != 0) | ({1} != 0)",
    "Xor": "({0} != 0) != ({1} != 0)",
    "Where": "{0} != 0 ? {1} : {2}",
}
"""C for each element-wise operation. Operands are names or literals, and truth is 1 or 0.

Max and Min pass on a NaN only from their first operand; Larger and Smaller do so from both.
"""

_INTEGER_OPERATIONS = {name: f"({OPERATIONS[name]})" for name in ("Add", "Sub", "Mul", "Less", "Where")} | {
    "Rescale": "rescale({0}, {1}, {2})",
    "Clamp": "clamp({0}, {1}, {2})",
    "Lookup": "(&{1})[{0}]",
}
_STARTS = {"Add": 0.0, "Mul": 1.0, "Max": -math.inf, "Min": math.inf, "Larger": -math.inf, "Smaller": math.inf}


def _joined_axes(views: Sequence[View]) -> list[tuple[int, tuple[int, ...]]]:
    """Each loop's length and every view's stride in it. Axes that all the views walk as one share a loop."""
    loops: list[tuple[int, tuple[int, ...]]] = []
    for axis, size in enumerate(views[0].shape):
        strides = tuple(view.strides[axis] for view in views)
        outer = loops.pop()[0] if loops and loops[-1][1] == tuple(size * stride for stride in strides) else 1
        loops.append((outer * size, strides))
    return loops


def _statements(expression: Expression, elements: Mapping[View, str]) -> tuple[list[str], str]:
    """One line for each distinct part of an expression, and the name of the result."""
    lines: list[str] = []
    names: dict[str, str] = {}

    def visit(part: Expression) -> str:
        if isinstance(part, Apply):
            code = OPERATIONS[part.operation].format(*map(visit, part.arguments))
        elif isinstance(part, View):
            grid, code = part.grid, elements[part]
            code = f"(float)({code} - {grid.zero}) * {c_float(grid.scale)}" if grid else code
        else:
            return c_float(part)
        if code not in names:
            names[code] = f"v{len(names)}"
            lines.append(f"const float {names[code]} = {code};")
        return names[code]

    return lines, visit(expression)


def _in_integers(expression: Expression, elements: Mapping[View, str]) -> str:
    if isinstance(expression, Apply):
        arguments = (_in_integers(argument, elements) for argument in expression.arguments)
        return _INTEGER_OPERATIONS[expression.operation].format(*arguments)
    return elements[expression] if isinstance(expression, View) else str(expression)


def _result(loop: Loop, elements: Mapping[View, str]) -> tuple[list[str], str]:
    """The lines that compute one element, and what is then stored."""
    grid, expression = loop.output.grid, loop.expression
    if isinstance(loop, IntegerLoop) or (grid and isinstance(expression, View) and expression.grid == grid):
        return [], f"(int8_t){_in_integers(expression, elements)}"
    lines, result = _statements(expression, elements)
    return lines, f"quantize({result}, {c_float(grid.scale)}, {grid.zero})" if grid else result


def c_type(x: View | Argument) -> str:
    """That of a tensor's elements."""
    return "int8_t" if x.grid else "float"


def loop_body(loop: Loop, pointers: Mapping[View, str], first_length: str | None = None) -> list[str]:
    """The lines that run `loop`, given a pointer to each view. `first_length` replaces the first axis's size."""
    views = list(dict.fromkeys([loop.output, *loop.inputs]))
    loops = _joined_axes(views)
    lengths = [str(size) for size, _ in loops]
    if first_length:
        lengths[0] = f"{first_length} * {loops[0][0] // loop.output.shape[0]}".removesuffix(" * 1")
    elements = {}
    for place, view in enumerate(views):
        terms = [(f"i{depth}", strides[place]) for depth, (_, strides) in enumerate(loops) if strides[place]]
        index = " + ".join(name if stride == 1 else f"{name} * {stride}" for name, stride in terms)
        elements[view] = f"{pointers[view]}[{index or 0}]"
    lines, result = _result(loop, elements)
    target = elements[loop.output]
    lines.append(f"{target} = {OPERATIONS[loop.combine].format(target, result) if loop.combine else result};")
    for depth in reversed(range(len(loops))):
        lines = [f"for (int i{depth} = 0; i{depth} < {lengths[depth]}; i{depth}++) {{", *indented(lines), "}"]
    if loop.combine:
        start = f"{pointers[loop.output]}[i] = {c_float(_STARTS[loop.combine])};"
        lines.insert(0, f"for (int i = 0; i < {loop.output.buffer.size}; i++) {start}")
    return lines

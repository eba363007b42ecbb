"""Winograd's F(2, 3) along rows: four products, and not six, give two neighbours of a window three pixels wide.

It takes a third more weights and some more memory. Each result still depends on its own window alone, so a NaN does
not spread and zeros stay exact.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from recntk.c.ir import Apply, Expression, Filter, Loop, Program, Step, View, scratch, substitute

_LEAST_CHANNELS, _LEAST_PIXELS = 32, 64
"""Below these, the sums before and after, or else reading the weights, cost more than is saved."""
_PIXELS = ("Sub", 0, 2), ("Add", 1, 2), ("Sub", 2, 1), ("Sub", 1, 3)
_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
"""The two factors of each product, from four pixels of a row and from the window's three weights."""


def with_fewer_products(program: Program) -> Program:
    """Rewrite the convolutions of an optimised program that gain by it."""
    steps = (_rewritten(step) if isinstance(step, Filter) and _gains(step) else [step] for step in program.steps)
    return replace(program, steps=[step for parts in steps for step in parts])


def _gains(step: Filter) -> bool:
    if step.kernel != "conv" or step.weights.ndim != 4 or step.fields["groups"] != 1:
        return False
    (outputs, _, width, inputs), (_, rows, columns) = step.weights.shape, step.fields["extent"]
    is_plain = (width, step.fields["depth"], step.fields["step"][2]) == (3, 3 * inputs, inputs)
    is_large = min(inputs, outputs) >= _LEAST_CHANNELS and rows * columns >= _LEAST_PIXELS and columns >= 6
    # Sums of whole numbers are meant to be exact.
    return is_plain and is_large and bool(np.isfinite(step.weights).all() and (step.weights % 1).any())


def _every_other(view: View, first: int, count: int) -> View:
    return view.narrow(2, range(first, first + 2 * count, 2))


def _rewritten(step: Filter) -> list[Step]:
    x, fields, channels = step.inputs[0], step.fields, len(step.weights)
    (images, rows, columns), (_, height, width, depth) = fields["extent"], x.shape
    steps, products = list[Step](), []
    for index, (operation, *places) in enumerate(_PIXELS):
        pairs = (columns + (index < 3)) // 2  # Only a pair's second pixel needs the last product.
        factor, product = scratch((images, height, pairs, depth)), scratch((images, rows, pairs, channels))
        steps.append(Loop(step.label, factor, Apply(operation, tuple(_every_other(x, at, pairs) for at in places))))
        narrower = {
            "extent": (images, rows, pairs),
            "step": (*(size // width * pairs for size in fields["step"][:2]), depth),
            "depth": depth,
            "taps": [tap // width * pairs for tap in fields["taps"]],
        }
        weights = np.einsum("oyxi,x->oyi", step.weights, _WEIGHTS[index]).astype(np.float32)
        bias = step.bias if index == 1 else np.zeros_like(step.bias)
        steps.append(Filter(step.label, product, "conv", [factor], fields | narrower, weights, bias))
        products.append(product)
    for first, operation, terms in (0, "Add", products[:3]), (1, "Sub", products[1:]):
        count = (columns + 1 - first) // 2
        left, middle, right = (term.narrow(2, range(count)) for term in terms)
        steps.append(_finished(step, Apply(operation, (Apply(operation, (left, middle)), right)), first, count))
    return steps


def _finished(step: Filter, value: Expression, first: int, count: int) -> Loop:
    """Write every other column, after what the filter did to its sums: the residual, the clamp and the activation."""
    shape = (*step.fields["extent"], len(step.weights))

    def columns_of(view: View) -> View:
        return _every_other(replace(View.dense(view.buffer, shape), offset=view.offset), first, count)

    output = columns_of(step.output)
    for residual in step.inputs[1:]:
        value = Apply("Add", (value, columns_of(residual)))
    for operation, bound in ("Max", step.low), ("Min", step.high):
        value = Apply(operation, (value, bound)) if np.isfinite(bound) else value

    def operand(view: View) -> Expression:
        return value if view.buffer is output.buffer else view.narrow(0, range(1)).broadcast(output.shape)

    return Loop(step.label, output, value if step.activation is None else substitute(step.activation, operand))

"""Translating convolution and pooling. Results are channels last in memory, and element-wise ops keep them so."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cntk._graph.geometry import MAX_POOLING, Geometry, geometry
from cntk._lower.program import Instruction
from cntk._native import tiles
from cntk._native.gradients import Backward
from cntk._native.statements import Buffer, Map, Maxima, Origin, Unsupported, View
from cntk._native.translation import Translator
from cntk._native.windows import Convolver, padded_shape, pooled_cells

_MOST_REORDERED_WEIGHTS = 2**16
"""Gradients and transposed convolutions put a weight in another order in each call, which does not pay beyond this."""
_MOST_CELLS = 2**22
"""In the table of a pooling's windows."""


def _overlap(form: Geometry, image: View, padded: View) -> tuple[View, View]:
    """The cells that an image and its padded form have in common, in each."""
    for axis, (size, left, right) in enumerate(zip(form.source[1:], form.left, form.right, strict=True), 1):
        first, last = max(-left, 0), size + min(right, 0)
        if first >= last:
            raise Unsupported("the windows have nothing but padding")
        image, padded = image.cut(axis, range(first, last)), padded.cut(axis, range(first + left, last + left))
    return image, padded


def _zeros(t: Translator, size: int) -> Buffer:
    return t.write("Before add", t.new((size,)), ()).buffer


def _pad(t: Translator, form: Geometry, x: View, padded: View) -> View:
    source, target = _overlap(form, x, padded)
    t.write("Copy", target, [source])
    return padded


def _convolution(t: Translator, instruction: Instruction, weight: View, x: View) -> View:
    form = geometry("Convolution", instruction.attrs, [weight.shape, x.shape])
    if t.steps or form.groups > 1 or weight.buffer.origin is not Origin.SHARED:
        raise Unsupported("a convolution is in a loop, or has groups or a weight for each sample")
    if form.weight[1:] == form.source and not (form.transposed or any(form.left + form.right)):
        # One window covers all, as for a text's frames. A product does the rows together.
        rows = t.reshaped(weight, (form.weight[0], math.prod(form.source)))
        return t.reshaped(t.product(x, rows.transposed, x.buffer.space), instruction.output.shape)
    needs_gradient = x.buffer.needs_gradient or weight.buffer.needs_gradient
    if (needs_gradient or form.transposed) and math.prod(form.weight) > _MOST_REORDERED_WEIGHTS:
        raise Unsupported(f"a convolution that is trained or transposed has over {_MOST_REORDERED_WEIGHTS} weights")
    x, weight = t.shaped(x, form.target if form.transposed else form.source), t.reshaped(weight, form.weight)
    convolver = Convolver(form, form.transposed or x.buffer.needs_gradient or x.is_channels_last)
    if not tiles.why_unsuited(form):
        t.tileable[x.buffer.space] += math.prod(form.weight + form.target[1:])
    no_bias = t.constant(np.zeros(convolver.pitch)).buffer
    if form.transposed:
        given, made = _zeros(t, convolver.result_size), _zeros(t, convolver.room)
        t.write("Copy", convolver.results(given), [x])
        t.statements += convolver.spread(made, given, weight)
    else:
        given, made = _zeros(t, convolver.room), t.new((convolver.result_size,)).buffer
        _pad(t, form, x, convolver.images(given))
        t.statements += convolver.convolve(made, given, weight, no_bias)
    made.needs_gradient = needs_gradient
    t.adjoints[t.statements[-1][1]] = functools.partial(_convolve_back, convolver, given, made, weight, no_bias)
    if not form.transposed:
        return t.shaped(convolver.results(made), instruction.output.shape)
    result = convolver.images(made)
    if min(form.left + form.right) < 0:
        whole = View.channels_last(_zeros(t, math.prod(form.source)), form.source)
        target, source = _overlap(form, whole, result)
        t.write("Copy", target, [source])
        return t.shaped(whole, instruction.output.shape)
    return t.shaped(_overlap(form, replace(result, shape=form.source), result)[1], instruction.output.shape)


def _convolve_back(
    convolver: Convolver, given: Buffer, made: Buffer, weight: View, no_bias: Buffer, way: Backward
) -> None:
    """A convolution and its transpose are each other's gradient."""
    gradient, is_transposed = way.gradients[made], convolver.form.transposed
    if given.needs_gradient:
        target = way.target(given.space, View.row(given), is_transposed)[0].buffer
        way.statements += (
            convolver.convolve(target, gradient, weight, no_bias)
            if is_transposed
            else convolver.spread(target, gradient, weight)
        )
    if weight.buffer.needs_gradient:
        shape = convolver.terms, convolver.pitch
        reordered = View.whole(Buffer(math.prod(shape), Origin.SHARED), shape)
        sums = way.target(given.space, reordered, False)[0].buffer
        way.statements.append(convolver.weigh(sums, *((gradient, given) if is_transposed else (given, gradient))))
        own = View.whole(weight.buffer, (convolver.filters, convolver.terms), weight.offset)
        way.hand_on(Map("Copy", reordered.cut(1, range(convolver.filters)).transposed, (own,)))


def _pooling(t: Translator, instruction: Instruction, x: View) -> View:
    form = geometry("Pooling", instruction.attrs, [x.shape])
    if t.steps or math.prod(form.target[1:] + form.window) > _MOST_CELLS:
        raise Unsupported(f"a pooling is in a loop, or reads more than {_MOST_CELLS} cells of a channel")
    x, inside = t.shaped(x, form.source), form.cells_inside()
    if instruction.attrs["poolingType"] == MAX_POOLING:
        if not inside.all():
            raise Unsupported("a window has nothing but padding")
        return t.shaped(_maxima(t, form, x), instruction.output.shape)
    share = t.constant(1 / (math.prod(form.window) if instruction.attrs["includePad"] else inside.clip(1)))
    return t.shaped(t.compute("ElementTimes", form.target, _sums(t, form, x), share), instruction.output.shape)


def _maxima(t: Translator, form: Geometry, x: View) -> View:
    if x.strides[0] != 1 and x.shape[0] > 1:
        x = t.write("Copy", t.new(x.shape, channels_last=True), [x])
    maxima, winners = (t.new(form.target, channels_last=True) for _ in range(2))
    maxima.buffer.needs_gradient = x.buffer.needs_gradient
    statement = Maxima(maxima, (x, winners), pooled_cells(form, x.strides[1:]))
    t.statements.append((t.span, statement))

    def backward(way: Backward) -> None:
        target, gradient = way.target(x.buffer.space, x, False)[0], way.gradient_of(maxima)
        way.statements.append((x.buffer.space, Maxima(target, (gradient, winners), statement.cells, "add")))

    t.adjoints[statement] = backward
    return maxima


def _sums(t: Translator, form: Geometry, x: View) -> View:
    """The windows are a view whose parts overlap."""
    if any(form.left) or max(form.right) > 0:
        shape = padded_shape(form)
        x = _pad(t, form, x, View.channels_last(_zeros(t, math.prod(shape)), shape))
    steps = (a * b for a, b in zip(x.strides[1:], form.strides, strict=True))
    windows = replace(x, shape=form.target + form.window, strides=(x.strides[0], *steps, *x.strides[1:]))
    sums = View.channels_last(_zeros(t, math.prod(form.target)), form.target)
    target = replace(sums, shape=sums.shape + (1,) * form.rank, strides=sums.strides + (0,) * form.rank)
    t.write("Copy", target, [windows], "add")
    return sums


RULES: dict[str, Callable[..., View]] = {"Convolution": _convolution, "Pooling": _pooling}

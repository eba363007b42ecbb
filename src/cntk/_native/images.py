"""Translating convolution and pooling of small minibatches. A sparse matrix gathers the windows, channels last."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cntk._graph.geometry import MAX_POOLING, Geometry, geometry
from cntk._lower.program import Instruction
from cntk._native.statements import Lines, Origin, Product, Unsupported, View
from cntk._native.translation import Derived, Translator, first_extreme, new_input

_MOST_MOVES = 40_000
"""Of vectors or single numbers, for one op and a minibatch. Beyond this many, the direct kernels are faster."""
_CHANNELS_IN_A_MOVE = 8


def _moves(t: Translator, form: Geometry) -> int:
    """About how many one sample takes. Raises unless that leaves room for any."""
    if t.steps:
        raise Unsupported("a convolution or pooling is in a loop")
    cells = math.prod(form.target[1:] + form.window) * -(-form.source[0] // _CHANNELS_IN_A_MOVE)
    return _checked(cells + math.prod(form.source) + math.prod(form.target))


def _checked(moves: int) -> int:
    if moves > _MOST_MOVES:
        raise Unsupported(f"a convolution or pooling takes more than {_MOST_MOVES} moves of data")
    return moves


def _cells(form: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """For each window and each of its cells, the nearest cell of the source, and whether that is the cell itself."""
    sizes, counts = np.array(form.source[1:]), form.target[1:]
    windows, cells = (np.indices(shape).reshape(form.rank, -1).T for shape in (counts, form.window))
    wanted = windows[:, None] * form.strides + cells * form.dilation - form.left
    nearest = wanted.clip(0, sizes - 1)
    return np.ravel_multi_index(tuple(np.moveaxis(nearest, 2, 0)), form.source[1:]), (nearest == wanted).all(2)


def _gathered(
    t: Translator,
    x: View,
    moves: int,
    counts: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray | float = 1,
    **how: str,
) -> View:
    """For each of `counts`, so many more of the lines of `x` at `places`, scaled and merged, in each sample."""
    space, (size, channels) = x.buffer.space, x.shape

    @functools.lru_cache(2)
    def arrays(rows: int) -> list[np.ndarray]:
        _checked(rows * moves)
        starts = np.concatenate([[0], np.tile(counts, rows).cumsum()], dtype=np.int64)
        factors = np.tile(np.broadcast_to(np.float32(scales), places.shape), rows)
        return [starts, (size * np.arange(rows, dtype=np.int64)[:, None] + places).ravel(), factors]

    lines = Lines(new_input(), new_input(), new_input())
    t.derived[lines] = Derived(lines, lambda given: arrays(given.rows[space]))
    return t.gather(lines, x, (channels,), t.new((len(counts), channels)), **how)


def _channels_last(t: Translator, x: View, channels: int) -> View:
    """An image as a whole buffer of `[cells, channels]`, with the rows of the present span."""
    moved = replace(x, shape=x.shape[1:] + x.shape[:1], strides=x.strides[1:] + x.strides[:1])
    shape = (math.prod(x.shape) // channels, channels)
    if x.shape[:1] == (channels,) and moved.is_whole:
        return View.whole(x.buffer, shape)
    return t.compute("Copy", shape, t.reshaped(x, shape[::-1]).transposed)


def _channels_first(t: Translator, x: View, shape: tuple[int, ...], instruction: Instruction) -> View:
    """`[cells, channels]` as the instruction's result, which in the standard form has this shape."""
    last = View.whole(x.buffer, shape[1:] + shape[:1])
    first = replace(last, shape=shape, strides=last.strides[-1:] + last.strides[:-1])
    return first if shape == instruction.output.shape else t.reshaped(x.transposed, instruction.output.shape)


def _product(t: Translator, x: View, weight: View) -> View:
    target = t.new((x.shape[0], weight.shape[1]))
    target.buffer.needs_gradient = x.buffer.needs_gradient or weight.buffer.needs_gradient
    t.statements.append((t.span, Product(target, x, weight)))
    if weight.buffer.needs_gradient:
        t.count_rows(x.buffer.space)
    return target


def _convolution(t: Translator, instruction: Instruction, weight: View, x: View) -> View:
    form = geometry("Convolution", instruction.attrs, [weight.shape, x.shape])
    if form.groups > 1 or weight.buffer.origin is not Origin.SHARED:
        raise Unsupported("a convolution has groups, or a weight for each sample")
    moves, (places, inside) = _moves(t, form), _cells(form)
    (filters, channels), (windows, cells) = form.weight[:2], places.shape
    _checked(math.prod(form.weight))
    with t.over(Origin.SHARED):
        taps = t.reshaped(weight, (filters, cells, channels))
        taps = t.compute("Copy", taps.shape, replace(taps, strides=(cells * channels, 1, cells)))
    matrix = View.whole(taps.buffer, (filters, cells * channels))
    if form.transposed:
        spread = View.whole(_product(t, _channels_last(t, x, filters), matrix).buffer, (places.size, channels))
        counts = np.bincount(places[inside], minlength=math.prod(form.source[1:]))
        members = np.flatnonzero(inside)[places[inside].argsort(kind="stable")]
        return _channels_first(t, _gathered(t, spread, moves, counts, members), form.source, instruction)
    seen = _gathered(t, _channels_last(t, x, channels), moves, inside.ravel(), places[inside])
    result = _product(t, View.whole(seen.buffer, (windows, cells * channels)), matrix.transposed)
    return _channels_first(t, result, form.target, instruction)


def _pooling(t: Translator, instruction: Instruction, x: View) -> View:
    form = geometry("Pooling", instruction.attrs, [x.shape])
    moves, (places, inside) = _moves(t, form), _cells(form)
    (windows, cells), counts, x = places.shape, inside.sum(1), _channels_last(t, x, form.source[0])
    if instruction.attrs["poolingType"] != MAX_POOLING:
        scales = 1 / cells if instruction.attrs["includePad"] else 1 / counts.repeat(counts)
        result = _gathered(t, x, moves, counts, places[inside], scales)
    elif not counts.all():
        raise Unsupported("a window has nothing but padding")
    elif not x.buffer.needs_gradient:
        result = _gathered(t, x, moves, counts, places[inside], reduction="maximum")
    else:
        # The first of equal maxima gets the gradient. Padding repeats cells of the window, which changes neither.
        seen = _gathered(t, x, moves, np.ones(places.size, np.int64), places.ravel())
        seen, kept = View.whole(seen.buffer, (windows, cells, form.source[0])), (windows, 1, form.source[0])
        is_first = t.compute("Equal", seen.shape, *first_extreme(t, seen, kept, "maximum"))
        result = View.whole(t.compute("Select", kept, is_first, seen, t.constant(0), merge="add").buffer, kept[::2])
    return _channels_first(t, result, form.target, instruction)


RULES: dict[str, Callable[..., View]] = {"Convolution": _convolution, "Pooling": _pooling}

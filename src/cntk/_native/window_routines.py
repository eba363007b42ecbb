"""The routines for convolution and max pooling. Tables of offsets, whose addresses the entry holds, are the geometry.

Their operands have the shared origin or a row for each thread, and a lane stride that leads from image to image.
"""

from __future__ import annotations

import functools
import math

from cntk._native import jit
from cntk._native.ir import Mask, Vec, Writer
from cntk._native.routines import OPERAND_WORDS, PARAMETERS, open_entry, panel_width
from cntk._native.statements import ROWS_AT_A_TIME, Origin

_TERMS_AT_A_TIME = 128


@functools.cache
def table_product(adds: bool) -> int:
    """The routine for a `TableProduct`. Sizes: the lengths of the rows, terms and columns.

    After four operands come the addresses of the places, rows, terms and columns, the pitch, and the lanes of an image.
    """
    w = Writer(jit.vector_width())
    (row_count, term_count, vectors), operands = open_entry(w, 4)
    more = (w.word("%entry", 4 + 4 * OPERAND_WORDS + at, "ptr" if at < 4 else "i64") for at in range(6))
    places, rows, terms, columns, pitch, parts = more

    def tiles(first_vector: str, count: int, height: int) -> None:
        entries = [w.integer("mul", w.integer("add", first_vector, j), 3) for j in range(count)]
        ats, starts, sizes = ([w.word(columns, w.integer("add", e, i)) for e in entries] for i in range(3))
        with w.loop(first_row, last_row, height) as row:
            indices = [w.integer("add", row, i) for i in range(height)]
            lines = [w.moved(left, w.word(rows, w.least(i, w.integer("sub", last_row, 1)))) for i in indices]
            firsts = ["zeroinitializer" if adds else w.load(w.moved(bias, at), None).name for at in ats]
            sums = [[w.cell(w.floats, first) for first in firsts] for _ in lines]
            with w.loop(first_term, last_term) as k:
                offset = w.word(terms, k)
                across = [w.load(w.moved(w.moved(right, start), k, pitch), None) for start in starts]
                for line, cells in zip(lines, sums, strict=True):
                    factor = w.load_one(w.moved(line, offset))
                    for cell, values in zip(cells, across, strict=True):
                        w.store(w.load(cell, None) + factor * values, cell, None)
            for index, cells in zip(indices, sums, strict=True):
                with w.when(w.integer("icmp slt", index, last_row)):
                    start = w.moved(target, w.word(places, index))
                    for at, size, cell in zip(ats, sizes, cells, strict=True):
                        place, total = w.moved(start, at), w.load(cell, None)
                        if adds:
                            total = w.load(place, None) + Mask(w, w.first_places(size)).pick(total, 0)
                        w.store(total, place, None)

    step, stride = _TERMS_AT_A_TIME if adds else 2**62, w.integer("mul", parts, ROWS_AT_A_TIME)
    with w.loop(0, "%lanes") as lane:
        number = w.integer("add", w.word("%origins", Origin.LANE.value), lane)
        image, begin = (
            w.integer("udiv", number, parts),
            w.integer("mul", w.integer("urem", number, parts), ROWS_AT_A_TIME),
        )
        target, left, right, bias = (w.moved(x.start, image, x.lane_stride) for x in operands)
        with w.loop(0, term_count, step) as first_term, w.loop(begin, row_count, stride) as first_row:
            last_term = w.least(w.integer("add", first_term, step), term_count)
            last_row = w.least(w.integer("add", first_row, ROWS_AT_A_TIME), row_count)
            done: str | int = 0
            for count in (4, 2, 1) if panel_width() > 2 * w.width else (2, 1):
                start, done = done, w.integer("and", vectors, -count)
                with w.loop(start, done, count) as vector:
                    tiles(vector, count, 8 if count == 1 else 6)
    return jit.load(w, PARAMETERS)


@functools.cache
def maxima(backwards: bool, width: int) -> int:
    """The routine for `Maxima`. Sizes: windows, their cells, channels. Operands: images, maxima, winners; the cells."""
    w = Writer(width)
    (pixels, window, channels), operands = open_entry(w, 3)
    cells, whole = w.word("%entry", 4 + 3 * OPERAND_WORDS, "ptr"), w.integer("and", channels, -w.width)

    def pool(at: str, mask: str | None) -> None:
        ends = [w.moved(w.moved(end, pixel, channels), at) for end in results]
        firsts = [w.load(end, mask) for end in ends] if backwards else [w.vector(-math.inf), w.vector(0)]
        best, winner = (w.cell(w.floats, first.name) for first in firsts)
        with w.loop(0, window) as k:
            cell = w.moved(w.moved(image, at), w.word(cells, w.integer("add", w.integer("mul", pixel, window), k)))
            value, own = w.load(cell, mask), Vec(w, w.spread(w.let(f"sitofp i64 {k} to float")))
            so_far, whose = w.load(best, None), w.load(winner, None)
            if backwards:
                w.store(value + whose.equals(own).pick(so_far, 0), cell, mask)
            else:
                is_nan = w.let(f"fcmp uno {w.floats} {value.name}, zeroinitializer")
                wins = Mask(w, w.let(f"or {w.flags} {(value > so_far).name}, {is_nan}"))
                w.store(wins.pick(value, so_far), best, None)
                w.store(wins.pick(own, whose), winner, None)
        if not backwards:
            for found, end in zip((best, winner), ends, strict=True):
                w.store(w.load(found, None), end, mask)

    with w.loop(0, "%lanes") as lane:
        number = w.integer("add", w.word("%origins", Origin.LANE.value), lane)
        image, *results = (w.moved(x.start, number, x.lane_stride) for x in operands)
        with w.loop(0, pixels) as pixel:
            with w.loop(0, whole, w.width) as at:
                pool(at, None)
            with w.when(w.integer("icmp slt", whole, channels)):
                pool(whole, w.first_places(w.integer("sub", channels, whole)))
    return jit.load(w, PARAMETERS)

"""The native routines: an element-wise statement, a matrix product, and the driver that runs a tape.

A tape's entry is `ENTRY_WORDS` integers: the routine's address, three sizes, then for each operand, the target first,
`(buffer, offset, origin, row size, lane stride, middle stride)`. An operand begins `offset + origins[origin] * row
size` floats into its buffer. The driver sets the origins anew for each step, in the order of `statements.Origin`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from cntk._native import jit
from cntk._native.formulas import FORMULAS, NEUTRAL
from cntk._native.ir import Int, Mask, Vec, Writer

OPERAND_WORDS, MOST_OPERANDS = 6, 4
ENTRY_WORDS = 4 + OPERAND_WORDS * MOST_OPERANDS
PARAMETERS = "ptr noalias %entry, ptr noalias %buffers, ptr noalias %origins, i64 %lanes"
_TILE_ROWS = 6


class Operand(NamedTuple):
    """The names of an operand's first address and strides in the routine being written."""

    start: str
    lane_stride: str
    middle_stride: str


def open_entry(w: Writer, count: int) -> tuple[list[str], list[Operand]]:
    """Begin a routine by reading its entry's three sizes and first operands."""
    operands = []
    for first in range(4, 4 + count * OPERAND_WORDS, OPERAND_WORDS):
        buffer, offset, origin, row, lane, middle = (w.word("%entry", first + at) for at in range(OPERAND_WORDS))
        start = w.moved(w.moved(w.word("%buffers", buffer, "ptr"), offset), w.word("%origins", origin), row)
        operands.append(Operand(start, lane, middle))
    return [w.word("%entry", at) for at in (1, 2, 3)], operands


def _merged(merge: str, old: Vec, new: Vec) -> Vec:
    return old + new if merge == "add" else old.apply(merge, new)


def _whole_vectors(w: Writer, size: str, width: int) -> str:
    return w.integer("sub", size, w.integer("urem", size, width))


@functools.cache
def elementwise(name: str, which: int, merge: str, steps: Sequence[int]) -> int:
    """The routine that merges a formula into its target. Sizes: whether the lanes join the inner axis, middle, inner.

    `steps` gives each operand's stride along the inner axis, 1 or 0. A target with 0 is reduced into.
    """
    w, formula = Writer(jit.vector_width()), FORMULAS[name][which]
    assert formula is not None
    (flat, middle, inner), operands = open_entry(w, len(steps))
    joined = w.integer("icmp ne", flat, 0)
    lanes = w.let(f"select i1 {joined}, i64 1, i64 %lanes")
    inner = w.integer("mul", inner, w.let(f"select i1 {joined}, i64 %lanes, i64 1"))
    whole = _whole_vectors(w, inner, w.width)
    rest = w.first_places(w.integer("sub", inner, whole))
    with w.loop(0, lanes) as lane, w.loop(0, middle) as line:
        target, *sources = (w.moved(w.moved(x.start, lane, x.lane_stride), line, x.middle_stride) for x in operands)
        fixed = [None if step else w.load_one(source) for source, step in zip(sources, steps[1:], strict=True)]
        total = None if steps[0] else w.cell(w.floats, w.vector(NEUTRAL[merge]).name)

        def compute(at: str, mask: str | None) -> None:
            values = [one or w.load(w.moved(source, at), mask) for source, one in zip(sources, fixed, strict=True)]
            value = w.vector(formula(*values))
            if total is None:
                place = w.moved(target, at)
                w.store(value if merge == "set" else _merged(merge, w.load(place, mask), value), place, mask)
            else:
                value = value if mask is None else Mask(w, mask).pick(value, NEUTRAL[merge])
                w.store(_merged(merge, w.load(total, None), value), total, None)

        with w.loop(0, whole, w.width) as at:
            compute(at, None)
        with w.when(w.integer("icmp slt", whole, inner)):
            compute(whole, rest)
        if total is not None:
            _reduce_into(w, merge, w.load(total, None), target)
    return jit.load(w, PARAMETERS)


def _reduce_into(w: Writer, merge: str, total: Vec, target: str) -> None:
    old, reduce = w.let(f"load float, ptr {target}, align 4"), f"llvm.vector.reduce.f{merge}.v{w.width}f32"
    if merge == "add":
        new = w.call("float", reduce, ("float", old), (w.floats, total.name), flags="reassoc")
    else:
        new = w.call("float", reduce, (w.floats, _merged(merge, Vec(w, w.spread(old)), total).name))
    w.do(f"store float {new}, ptr {target}, align 4")


@functools.cache
def product(merge: str, over_lanes: bool = False) -> int:
    """The routine for `target = left @ right`, or `+=`. Sizes: rows for each lane, inner, columns.

    Lane strides are the matrices' row strides, and the left one's middle stride that of its columns.
    With `over_lanes` it is the inner size that counts for each lane, so that the lanes are summed over.
    It goes tile by tile, with each tile's sums in registers.
    """
    w = Writer(jit.vector_width())
    (rows, inner, columns), (target, left, right) = open_entry(w, 3)
    rows, inner = (rows, w.integer("mul", inner, "%lanes")) if over_lanes else (w.integer("mul", rows, "%lanes"), inner)

    def tile(row: Int, height: int, column: str, count: int, mask: str | None) -> None:
        sums = [[w.cell(w.floats, "zeroinitializer") for _ in range(count)] for _ in range(height)]
        lines = [w.moved(left.start, w.integer("add", row, i), left.lane_stride) for i in range(height)]
        panel = w.moved(right.start, column)
        with w.loop(0, inner) as k:
            across = [w.load(w.moved(w.moved(panel, k, right.lane_stride), j, w.width), mask) for j in range(count)]
            for line, cells in zip(lines, sums, strict=True):
                factor = w.load_one(w.moved(line, k, left.middle_stride))
                for cell, values in zip(cells, across, strict=True):
                    w.store(w.load(cell, None) + factor * values, cell, None)
        for i, cells in enumerate(sums):
            start = w.moved(w.moved(target.start, w.integer("add", row, i), target.lane_stride), column)
            for j, cell in enumerate(cells):
                place, total = w.moved(start, j, w.width), w.load(cell, None)
                w.store(total if merge == "set" else total + w.load(place, mask), place, mask)

    def strip(column: str, count: int, mask: str | None) -> None:
        whole = _whole_vectors(w, rows, _TILE_ROWS)
        with w.loop(0, whole, _TILE_ROWS) as row:
            tile(row, _TILE_ROWS, column, count, mask)
        for height in range(1, _TILE_ROWS):
            with w.when(w.integer("icmp eq", w.integer("sub", rows, whole), height)):
                tile(whole, height, column, count, mask)

    done: Int = 0
    for vectors in (4, 2) if jit.vector_registers() >= 32 else (2,):
        start, done = done, _whole_vectors(w, columns, vectors * w.width)
        with w.loop(start, done, vectors * w.width) as column:
            strip(column, vectors, None)
    with w.loop(done, columns, w.width) as column:
        strip(column, 1, w.first_places(w.integer("sub", columns, column)))
    return jit.load(w, PARAMETERS)


@functools.cache
def driver() -> int:
    """The routine that threads run. Each takes shares of the lanes, and goes through all steps for them.

    Its one argument is the job: `(next share, shares, tape, entries, buffers, steps, backwards)`, then the first lane
    of each share and the number of lanes, then the first row of the initial states and of each step, then the rows.
    """
    w = Writer(jit.vector_width())
    shares, entries, steps, backwards = (w.word("%job", at) for at in (1, 3, 5, 6))
    tape, buffers = w.word("%job", 2, "ptr"), w.word("%job", 4, "ptr")
    bounds = w.let("getelementptr i64, ptr %job, i64 7")
    starts = w.let(f"getelementptr i64, ptr {bounds}, i64 {w.integer('add', shares, 1)}")
    origins = w.cell("[5 x i64]", "zeroinitializer")
    with w.loop(0, shares):
        share = w.let("atomicrmw add ptr %job, i64 1 monotonic")
        with w.when(w.integer("icmp slt", share, shares)), w.loop(0, steps) as turn:
            low, high = w.word(bounds, share), w.word(bounds, w.integer("add", share, 1))
            mirrored = w.integer("sub", w.integer("sub", steps, 1), turn)
            step = w.let(f"select i1 {w.integer('icmp ne', backwards, 0)}, i64 {mirrored}, i64 {turn}")
            before, here, after = (w.word(starts, w.integer("add", step, ahead)) for ahead in range(3))
            running = w.call("i64", "llvm.smin.i64", ("i64", w.integer("sub", after, here)), ("i64", high))
            lanes = w.integer("sub", running, low)
            for at, origin in enumerate((w.integer("add", here, low), w.integer("add", before, low), low, share), 1):
                w.do(f"store i64 {origin}, ptr {w.let(f'getelementptr i64, ptr {origins}, i64 {at}')}")
            with w.when(w.integer("icmp sgt", lanes, 0)), w.loop(0, entries) as index:
                entry = w.let(f"getelementptr [{ENTRY_WORDS} x i64], ptr {tape}, i64 {index}")
                w.do(f"call void {w.word(entry, 0, 'ptr')}(ptr {entry}, ptr {buffers}, ptr {origins}, i64 {lanes})")
    return jit.load(w, "ptr %job")

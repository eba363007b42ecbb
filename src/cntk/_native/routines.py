"""The native routines: an element-wise statement, products, and the driver that runs a tape.

A tape's entry is `ENTRY_WORDS` integers: the routine's address, three sizes, then for each operand, the target first,
`(buffer, offset, origin, row size, lane stride, middle stride)`. An operand begins `offset + origins[origin] * row
size` floats into its buffer. The driver sets the origins anew for each step, in the order of `statements.Origin`.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cntk._native import jit
from cntk._native.formulas import FORMULAS, NEUTRAL
from cntk._native.ir import Int, Mask, Vec, Writer
from cntk._native.statements import CACHE_LINE, Buffer, Origin, Pack, Parts, View

OPERAND_WORDS, MOST_OPERANDS = 6, 6
ENTRY_WORDS = 4 + OPERAND_WORDS * MOST_OPERANDS
PARAMETERS = "ptr noalias %entry, ptr noalias %buffers, ptr noalias %origins, i64 %lanes"
_TILE_ROWS = 6
_SPINS = 2**16
"""How often a thread looks whether a stage is done, before it begins to offer its core to others."""
DEPTH = 256
"""How much of the inner axis a product takes at a time, so that a panel stays in the first cache."""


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
def elementwise(name: str, which: int, merge: str, steps: Sequence[int], width: int) -> int:
    """The routine that merges a formula into its target. Sizes: whether the lanes join the inner axis, middle, inner.

    `steps` gives each operand's stride along the inner axis, 1 or 0. A target with 0 is reduced into. It takes
    `width` elements at a time.
    """
    w, formula = Writer(width), FORMULAS[name][which]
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


def panel_width() -> int:
    """How many columns a product takes at a time."""
    return jit.vector_width() * (4 if jit.vector_registers() >= 32 else 2)


def packing(matrix: View) -> tuple[Parts, Pack]:
    """The statement that copies a shared matrix into new panels, with its lanes."""
    (inner, columns), width = matrix.shape, panel_width()
    count, size = -(-columns // width), -(-inner // CACHE_LINE) * CACHE_LINE * width
    panels = View(Buffer(count * size, Origin.SHARED), (count, inner, width), (size, width, 1))
    return Parts(count), Pack(panels, (matrix,))


def _transposed(w: Writer, lines: list[Vec]) -> list[Vec]:
    """Interleaving the two halves of a square of numbers transposes it, if done once for each bit of its size."""
    half = w.width // 2
    orders = [", ".join(f"i32 {low + at // 2 + at % 2 * w.width}" for at in range(w.width)) for low in (0, half)]
    for _ in range(half.bit_length()):
        lines = [
            Vec(w, w.let(f"shufflevector {w.floats} {one.name}, {w.floats} {other.name}, {w.ints} <{order}>"))
            for one, other in zip(lines[:half], lines[half:], strict=True)
            for order in orders
        ]
    return lines


def _copy_panel(w: Writer, panel: str, matrix: Operand, depth: str, columns: str) -> None:
    """Fill a panel, which has room for a whole number of vectors either way, from a matrix in row or column order."""
    width = panel_width()
    with w.when(w.integer("icmp eq", matrix.middle_stride, 1)):
        masks = {j: w.first_places(w.integer("sub", columns, j)) for j in range(0, width, w.width)}
        with w.loop(0, depth) as k:
            source, target = w.moved(matrix.start, k, matrix.lane_stride), w.moved(panel, k, width)
            for j, mask in masks.items():
                w.store(w.load(w.moved(source, j), mask), w.moved(target, j), None)
    with w.when(w.integer("icmp ne", matrix.middle_stride, 1)), w.loop(0, columns, w.width) as at:
        last = w.integer("sub", columns, 1)
        numbers = [w.least(w.integer("add", at, j), last) for j in range(w.width)]
        sources = [w.moved(matrix.start, number, matrix.middle_stride) for number in numbers]
        with w.loop(0, depth, w.width) as k:
            mask, target = w.first_places(w.integer("sub", depth, k)), w.moved(w.moved(panel, k, width), at)
            for j, line in enumerate(_transposed(w, [w.load(w.moved(source, k), mask) for source in sources])):
                w.store(line, w.moved(target, j, width), None)


@functools.cache
def pack() -> int:
    """The routine for a `Pack`, whose lanes are the panels. Sizes: the matrix's rows and columns."""
    w, width = Writer(jit.vector_width()), panel_width()
    (depth, columns, _), (target, source) = open_entry(w, 2)
    with w.loop(0, "%lanes") as lane:
        column = w.integer("mul", w.integer("add", w.word("%origins", Origin.LANE.value), lane), width)
        matrix = source._replace(start=w.moved(source.start, column, source.middle_stride))
        left = w.least(w.integer("sub", columns, column), width)
        _copy_panel(w, w.moved(target.start, lane, target.lane_stride), matrix, depth, left)
    return jit.load(w, PARAMETERS)


class Lanes(enum.IntEnum):
    """What the lanes of a product multiply."""

    ROWS = 0
    INNER = 1
    PRODUCTS = 2
    """Each lane has three matrices of its own."""
    COUNTED = 3
    """The rows, while the number that the fifth operand holds multiplies the inner size."""


@functools.cache
def product() -> int:
    """The routine for `target = left @ right`, or `+=`. Sizes: rows, inner, columns.

    Lane strides are the matrices' row strides, and middle strides those of their columns. The fourth operand is room
    for a panel. In the sixth's place are: its `Lanes`, whether it adds, the stride of the right matrix's panels, and
    the number of rows from which each panel is copied. It goes tile by tile, with each tile's sums in registers.
    """
    w, width = Writer(jit.vector_width()), panel_width()
    (rows, inner, columns), (target, left, right, room, count) = open_entry(w, 5)
    kind, adds, panel_stride, copied_from = (w.word("%entry", 4 + 5 * OPERAND_WORDS + at) for at in range(4))
    factors = {each: w.cell("i64", 1) for each in (Lanes.ROWS, Lanes.INNER, Lanes.PRODUCTS)}
    for each in Lanes:
        with w.when(w.integer("icmp eq", kind, each.value)):
            w.do(f"store i64 %lanes, ptr {factors.get(each, factors[Lanes.ROWS])}")
            if each is Lanes.COUNTED:
                w.do(f"store i64 {w.word(count.start, 0)}, ptr {factors[Lanes.INNER]}")
    of_rows, of_inner, products = (w.let(f"load i64, ptr {cell}") for cell in factors.values())
    rows, inner = w.integer("mul", rows, of_rows), w.integer("mul", inner, of_inner)
    copies, whole = w.integer("icmp sge", rows, copied_from), _whole_vectors(w, rows, _TILE_ROWS)
    stride = w.let(f"select i1 {copies}, i64 {width}, i64 {right.lane_stride}")

    def tile(row: Int, height: int, column: str, count: int, mask: str | None) -> None:
        sums = [[w.cell(w.floats, "zeroinitializer") for _ in range(count)] for _ in range(height)]
        lines = [w.moved(block, w.integer("add", row, i), left.lane_stride) for i in range(height)]
        first = w.moved(panel, column)
        with w.loop(0, depth) as k:
            across = [w.load(w.moved(w.moved(first, k, stride), j, w.width), mask) for j in range(count)]
            for line, cells in zip(lines, sums, strict=True):
                factor = w.load_one(w.moved(line, k, left.middle_stride))
                for cell, values in zip(cells, across, strict=True):
                    w.store(w.load(cell, None) + factor * values, cell, None)
        starts = [w.moved(w.moved(corner, w.integer("add", row, i), target.lane_stride), column) for i in range(height)]
        places = {
            x: w.moved(start, j, w.width) for start, xs in zip(starts, sums, strict=True) for j, x in enumerate(xs)
        }
        with w.when(goes_on):
            for cell, place in places.items():
                w.store(w.load(cell, None) + w.load(place, mask), cell, None)
        for cell, place in places.items():
            w.store(w.load(cell, None), place, mask)

    def strip(column: str, count: int, mask: str | None) -> None:
        with w.loop(0, whole, _TILE_ROWS) as row:
            tile(row, _TILE_ROWS, column, count, mask)
        for height in range(1, _TILE_ROWS):
            with w.when(w.integer("icmp eq", w.integer("sub", rows, whole), height)):
                tile(whole, height, column, count, mask)

    with w.loop(0, products) as lane, w.loop(0, inner, DEPTH) as begin, w.loop(0, columns, width) as edge:
        own = [
            w.moved(x.start, lane, w.word("%entry", 7 + at * OPERAND_WORDS))
            for at, x in enumerate((target, left, right))
        ]
        depth, wide = (
            w.least(w.integer("sub", inner, begin), DEPTH),
            w.least(w.integer("sub", columns, edge), width),
        )
        corner, block = w.moved(own[0], edge), w.moved(own[1], begin, left.middle_stride)
        panel = w.moved(w.moved(own[2], begin, right.lane_stride), w.integer("udiv", edge, width), panel_stride)
        goes_on = w.integer("icmp ne", w.integer("or", adds, begin), 0)
        with w.when(copies):
            _copy_panel(w, room.start, right._replace(start=panel), depth, wide)
        panel = w.let(f"select i1 {copies}, ptr {room.start}, ptr {panel}")
        done: Int = 0
        for vectors in (4, 2) if width > 2 * w.width else (2,):
            start, done = done, _whole_vectors(w, wide, vectors * w.width)
            with w.loop(start, done, vectors * w.width) as column:
                strip(column, vectors, None)
        with w.loop(done, wide, w.width) as column:
            strip(column, 1, w.first_places(w.integer("sub", wide, column)))
    return jit.load(w, PARAMETERS)


@functools.cache
def gather(reduction: str, scatter: bool) -> int:
    """The routine for a `Gather`. Sizes: lines for each lane, their length, and whether a line starts as neutral.

    Its operands are the view that has the lanes, the other one, and the three of the `Lines`.
    """
    w = Writer(jit.vector_width())
    (each, length, clears), (near, far, starts, places, scales) = open_entry(w, 5)
    whole = _whole_vectors(w, length, w.width)
    rest = w.first_places(w.integer("sub", length, whole))

    def along(visit: Callable[[str, str | None], None]) -> None:
        with w.loop(0, whole, w.width) as at:
            visit(at, None)
        with w.when(w.integer("icmp slt", whole, length)):
            visit(whole, rest)

    def merge(at: str, mask: str | None) -> None:
        value = w.load(w.moved(source, at), mask) * scale
        w.store(_merged(reduction, w.load(w.moved(target, at), mask), value), w.moved(target, at), mask)

    with w.loop(0, w.integer("mul", each, "%lanes")) as line:
        own = w.moved(near.start, line, length)
        with w.when(w.integer("icmp ne", clears, 0)):
            # A value that LLVM cannot see through, or it would call `memset`.
            neutral = Mask(w, w.first_places(w.integer("mul", clears, w.width))).pick(NEUTRAL[reduction], 1)
            along(lambda at, mask: w.store(neutral, w.moved(own, at), mask))
        with w.loop(w.word(starts.start, line), w.word(starts.start, w.integer("add", line, 1))) as entry:
            other, scale = (
                w.moved(far.start, w.word(places.start, entry), length),
                w.load_one(w.moved(scales.start, entry)),
            )
            target, source = (other, own) if scatter else (own, other)
            along(merge)
    return jit.load(w, PARAMETERS)


def _run_share(w: Writer, stage: str, share: str, origins: str) -> None:
    """Go through all steps of a stage for one share of its lanes."""
    buffers, backwards = w.word("%job", 2, "ptr"), w.word("%job", 3)
    (shares, entries, steps), tape = (w.word(stage, at) for at in (3, 5, 6)), w.word(stage, 4, "ptr")
    bounds = w.let(f"getelementptr i64, ptr {stage}, i64 7")
    starts = w.let(f"getelementptr i64, ptr {bounds}, i64 {w.integer('add', shares, 1)}")
    with w.loop(0, steps) as turn:
        low, high = w.word(bounds, share), w.word(bounds, w.integer("add", share, 1))
        mirrored = w.integer("sub", w.integer("sub", steps, 1), turn)
        step = w.let(f"select i1 {w.integer('icmp ne', backwards, 0)}, i64 {mirrored}, i64 {turn}")
        before, here, after = (w.word(starts, w.integer("add", step, ahead)) for ahead in range(3))
        lanes = w.integer("sub", w.least(w.integer("sub", after, here), high), low)
        for at, origin in enumerate((w.integer("add", here, low), w.integer("add", before, low), low, share), 1):
            w.do(f"store i64 {origin}, ptr {w.let(f'getelementptr i64, ptr {origins}, i64 {at}')}")
        with w.when(w.integer("icmp sgt", lanes, 0)), w.loop(0, entries) as index:
            entry = w.let(f"getelementptr [{ENTRY_WORDS} x i64], ptr {tape}, i64 {index}")
            w.do(f"call void {w.word(entry, 0, 'ptr')}(ptr {entry}, ptr {buffers}, ptr {origins}, i64 {lanes})")


@functools.cache
def driver() -> int:
    """The routine that threads run. At each stage a thread takes its own share, then any that nobody has begun.

    It goes on once all shares are done. So a thread that is late, as on a busy machine, holds up nobody.

    Its one argument is the job: `(threads arrived, sched_yield, buffers, backwards, stages)`, then each stage. That is
    `(its words, a bit for each share begun, shares done, shares, tape, entries, steps)`, the first lane of each share
    and the number of lanes, then the first row of the initial states and of each step, then the rows.
    """
    w = Writer(jit.vector_width())
    origins, place = w.cell("[5 x i64]", "zeroinitializer"), w.cell("i64", 5)
    thread = w.let("atomicrmw add ptr %job, i64 1 monotonic")
    with w.loop(0, w.word("%job", 4)):
        here = w.let(f"load i64, ptr {place}")
        stage = w.let(f"getelementptr i64, ptr %job, i64 {here}")
        w.do(f"store i64 {w.integer('add', here, w.word(stage, 0))}, ptr {place}")
        (begun, done), shares = (w.let(f"getelementptr i64, ptr {stage}, i64 {at}") for at in (1, 2)), w.word(stage, 3)
        with w.when(w.integer("icmp slt", thread, shares)), w.loop(0, shares) as turn:
            share = w.integer("urem", w.integer("add", thread, turn), shares)
            bit = w.integer("shl", 1, share)
            earlier = w.let(f"atomicrmw or ptr {begun}, i64 {bit} monotonic")
            with w.when(w.integer("icmp eq", w.integer("and", earlier, bit), 0)):
                _run_share(w, stage, share, origins)
                w.let(f"atomicrmw add ptr {done}, i64 1 release")
        waiting = w.cell("i64", 0)
        w.do("br label %wait\nwait:")
        spins = w.integer("add", w.let(f"load i64, ptr {waiting}"), 1)
        w.do(f"store i64 {spins}, ptr {waiting}")
        with w.when(w.integer("icmp sgt", spins, _SPINS)):
            w.do(f"call i32 {w.word('%job', 1, 'ptr')}()")
        is_done = w.integer("icmp eq", w.let(f"load atomic i64, ptr {done} acquire, align 8"), shares)
        w.do(f"br i1 {is_done}, label %next, label %wait\nnext:")
    return jit.load(w, "ptr %job")

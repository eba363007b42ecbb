"""A tape: a list of statements, its text form, and the check that running it cannot corrupt memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cntk._lower.program import is_verifying
from cntk._native import jit
from cntk._native.statements import (
    Buffer,
    Gather,
    Map,
    Matrix,
    Maxima,
    Origin,
    OuterSum,
    Pack,
    Parts,
    Product,
    RowProduct,
    Span,
    Statement,
    Steps,
    TableProduct,
    TileTransform,
    View,
)


class Stage(NamedTuple):
    """Statements that a thread runs for its lanes without waiting for others. Threads meet between stages."""

    span: Span
    places: range


class Tape:
    """Statements, with an `index` that numbers their buffers, going on from those of an `earlier` tape.

    The `exposed` buffers come first, then the `matrices`, and the caller has the memory of both. The rest are `hidden`.
    With a span for each statement it has `stages`. Without, it is one stage whose lanes the caller chooses.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        exposed: Iterable[Buffer],
        earlier: Tape | None = None,
        spans: Sequence[Span] = (),
    ) -> None:
        self.statements, self.exposed, self.earlier = statements, list(exposed), earlier
        before = earlier.index if earlier else {}
        rights = (step.right for step in statements if isinstance(step, Product))
        self.matrices = [*dict.fromkeys(x for x in rights if isinstance(x, Matrix) and x not in before)]
        buffers = dict.fromkeys(view.buffer for step in statements for view in (step.target, *step.sources))
        given = dict.fromkeys([*before, *self.exposed, *self.matrices])
        self.hidden = sorted((x for x in buffers if x not in given), key=lambda x: x.origin is not Origin.SHARED)
        self.index: dict[Buffer | Matrix, int] = {each: place for place, each in enumerate([*given, *self.hidden])}
        self.stages = _stages(statements, spans)
        if is_verifying():
            verify(self)


def _stages(statements: Sequence[Statement], spans: Sequence[Span]) -> list[Stage]:
    starts, written, was_scatter = [], set[Buffer](), False
    for place, (step, span) in enumerate(zip(statements, spans, strict=False)):
        is_scatter = isinstance(step, Gather) and step.scatter
        waits = isinstance(step, Gather) and step.sources[0].buffer in written
        if not place or span is not spans[place - 1] or waits or is_scatter or was_scatter:
            starts.append(place)
            written.clear()
        written.add(step.target.buffer)
        was_scatter = is_scatter
    return [Stage(spans[start], range(start, end)) for start, end in itertools.pairwise([*starts, len(spans)])]


def tape_text(tape: Tape) -> str:
    """A line for each statement. A view reads `$buffer[offset; shape; strides]`, with a prime for the step before."""

    def name(view: View) -> str:
        prime = "'" * view.previous
        return f"${tape.index.get(view.buffer)}{prime}[{view.offset}; {view.shape}; {view.strides}]"

    def line(step: Statement) -> str:
        operands = ", ".join(map(name, step.sources))
        if isinstance(step, Map):
            value = f"{step.formula}{f'.gradient{step.which}' if step.which else ''}({operands})"
        elif isinstance(step, Product) and isinstance(step.right, Matrix):
            value = f"{operands} @ ${tape.index.get(step.right.source)}{'.T' * step.right.transposed}{step.right.shape}"
        elif isinstance(step, Gather):
            value = f"{'scatter' if step.scatter else 'gather'}(${tape.index.get(step.lines.places)}, {operands})"
        else:
            value = f"{step.name if isinstance(step, TileTransform) else type(step).__name__}({operands})"
        return f"{name(step.target)} {'' if step.merge == 'set' else step.merge}= {value}"

    return "\n".join(map(line, tape.statements))


def verify(tape: Tape) -> None:
    """Raise AssertionError, which shows the statement at fault, unless the tape is safe to run.

    Each view lies in its buffer, nothing is read before it is written, no input is written, the shapes and rows of a
    statement's operands agree, threads never write to the same place, and every exposed buffer is filled.
    """
    # What an earlier tape's loop computes outlasts its step only with a row for each frame.
    earlier = [x for x in tape.earlier.index if isinstance(x, Buffer)] if tape.earlier else []
    kept = {x for x in earlier if x.origin is Origin.FRAME or not x.is_stepwise}
    buffers = [x for x in tape.index if isinstance(x, Buffer)]
    written = {x: np.full(x.size * x.shares, x.is_input or x.is_cleared or x in kept) for x in buffers}
    stages = {place: stage for stage in tape.stages for place in stage.places}

    def cells(view: View) -> np.ndarray:
        reach = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
        low, high = (view.offset + sum(extreme(each, 0) for each in reach) for extreme in (min, max))
        assert 0 <= low <= high < len(written[view.buffer]), "a view leaves its buffer"
        assert view.buffer.is_state or not view.previous, "a buffer has no step before the first"
        return np.ndarray(view.shape, bool, written[view.buffer], view.offset, view.strides)

    for place, step in enumerate(tape.statements):
        try:
            target = step.target
            assert target.buffer.is_updated or not (target.buffer.is_input or target.buffer in kept), (
                "an input is written"
            )
            if isinstance(step, Maxima) and step.merge == "set":
                cells(step.sources[1])[...] = True
            for view in step.sources if step.merge == "set" else (target, *step.sources):
                assert cells(view).all() or view.previous, "something is read before it is written"
            assert _shapes_agree(step), "the shapes do not agree"
            if place in stages:
                _check_lanes(tape, step, stages[place])
            cells(target)[...] |= not target.previous
        except AssertionError as error:
            raise AssertionError(f"{error}, in: {tape_text(tape).splitlines()[place]}") from None
    for buffer in tape.exposed:
        assert written[buffer].all(), f"${tape.index[buffer]} is not filled by:\n{tape_text(tape)}"
    assert not any(x.is_input or x.is_cleared for x in tape.hidden), "a hidden buffer needs first values"


def _check_lanes(tape: Tape, step: Statement, stage: Stage) -> None:
    span, views = stage.span, [step.target, *step.sources]
    if isinstance(step, Pack | RowProduct):
        assert isinstance(span, Parts) and span.count == step.target.shape[0], "the parts do not fit the target"
        spaces = {view.buffer.space for view in (views if isinstance(step, Pack) else step.sources)}
        assert step.target.buffer.origin is Origin.SHARED and len(spaces) == 1, "the rows do not agree"
        return
    if isinstance(span, Parts):
        assert isinstance(step, TableProduct) and span.count == step.parts, "the parts do not fit the target"
        span = span.of
    if isinstance(step, Gather):
        assert all(x.is_input and x in tape.index for x in step.lines), "the lines are no inputs"
        reached = views.pop(0 if step.scatter else 1).buffer
        others = [tape.statements[place] for place in stage.places if tape.statements[place] is not step]
        assert not any(step.scatter or other.target.buffer is reached for other in others), "threads collide"
    else:
        assert span is Origin.SHARED or step.target.buffer.origin is not Origin.SHARED, "threads collide"
    spaces = {span.layout, Origin.LANE} if isinstance(span, Steps) else {span}
    for view in views:
        if view.previous:
            assert span is Origin.LANE or isinstance(span, Steps), "the rows do not agree"
        elif view.buffer.origin is Origin.SHARE:
            reach = view.offset + sum(
                (size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)
            )
            assert span is Origin.SHARED or reach < view.buffer.size, "threads collide"
        else:
            assert view.buffer.space in (Origin.SHARED, *spaces), "the rows do not agree"


def _tables_fit(step: TableProduct) -> bool:
    places, rows, terms, columns, pitch = step.tables
    a, b = columns[:, :2].max(0) + jit.vector_width()
    ends = places.max() + a, rows.max() + terms.max() + 1, (len(terms) - 1) * pitch + b, a
    is_inside = all(end <= view.buffer.size for end, view in zip(ends, (step.target, *step.sources), strict=False))
    return is_inside and len(places) == len(rows) and min(table.min() for table in step.tables[:4]) >= 0


def _shapes_agree(step: Statement) -> bool:
    target, shapes = step.target, [view.shape for view in step.sources]
    if isinstance(step, Product) and isinstance(step.right, View):
        (rows, inner), (depth, width), columns = shapes[0], shapes[1][-2:], target.shape[1]
        is_uniform = step.right.buffer.origin is not Origin.SHARED or (target.is_whole and step.left.is_whole)
        fits = shapes[1][0] == -(-columns // width) if len(shapes[1]) == 3 else width == columns
        return is_uniform and fits and (rows, inner, 1) == (target.shape[0], depth, target.strides[1])
    if isinstance(step, Product):
        (inner, columns), views = step.right.shape, (step.left, target)
        rows = math.prod(step.left.shape) // inner
        sizes = [step.right.source.size, *(math.prod(view.shape) for view in views)]  # type: ignore[union-attr]
        is_in_order = all(view.is_whole or (rows == 1 and view.is_contiguous) for view in views)
        return is_in_order and sizes == [inner * columns, rows * inner, rows * columns]
    if isinstance(step, Pack):
        (panels, depth, width), (rows, columns) = target.shape, shapes[0]
        return (panels, depth) == (-(-columns // width), rows) and 1 in step.sources[0].strides
    if isinstance(step, RowProduct):
        (lines, rows), (same_lines, columns) = shapes
        is_in_order = all(view.is_whole for view in step.sources) and target.strides[1] == 1
        return is_in_order and lines == same_lines and target.shape == (rows, columns)
    if isinstance(step, Gather):
        return target.is_whole and step.sources[0].is_whole and target.shape[-1] == shapes[0][-1]
    if isinstance(step, OuterSum):
        return target.shape == shapes[0] + shapes[1] and all(x.strides[-1] == 1 for x in (target, *step.sources))
    if isinstance(step, TableProduct):
        return _tables_fit(step)
    if isinstance(step, Maxima):
        image, maxima = (target, step.sources[0]) if step.merge == "add" else (step.sources[0], target)
        first, last = image.offset + step.cells.min(), image.offset + step.cells.max() + image.shape[0]
        fits = all(x.fills_row and x.buffer.size == len(step.cells) * image.shape[0] for x in (maxima, step.sources[1]))
        return fits and 0 <= first < last <= image.buffer.size
    if isinstance(step, TileTransform):
        return target.shape[-1:] == shapes[0][-1:] == shapes[1]
    axes = [shape[::-1] for shape in (step.extent, target.shape, *shapes)]
    return all(len({*sizes} - {1}) <= 1 for sizes in itertools.zip_longest(*axes, fillvalue=1))

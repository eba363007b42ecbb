"""A tape: the statements of one step, its text form, and the check that running it cannot corrupt memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from cntk._lower.program import is_verifying
from cntk._native.statements import Buffer, Map, Matrix, Origin, OuterSum, Product, Statement, TileTransform, View


class Tape:
    """Statements, with an `index` that numbers their buffers, going on from those of an `earlier` tape.

    The `exposed` buffers come first, then the `matrices`, and the caller has the memory of both. The rest are `hidden`.
    """

    def __init__(self, statements: Sequence[Statement], exposed: Iterable[Buffer], earlier: Tape | None = None) -> None:
        self.statements, self.exposed, self.earlier = statements, list(exposed), earlier
        before = earlier.index if earlier else {}
        matrices = dict.fromkeys(step.right for step in statements if isinstance(step, Product))
        buffers = dict.fromkeys(view.buffer for step in statements for view in (step.target, *step.sources))
        self.matrices = [matrix for matrix in matrices if matrix not in before]
        given = dict.fromkeys([*before, *self.exposed, *self.matrices])
        self.hidden = [buffer for buffer in buffers if buffer not in given]
        self.index: dict[Buffer | Matrix, int] = {each: place for place, each in enumerate([*given, *self.hidden])}
        if is_verifying():
            verify(self)


def tape_text(tape: Tape) -> str:
    """A line for each statement. A view reads `$buffer[offset; shape; strides]`, with a prime for the step before."""

    def name(view: View) -> str:
        prime = "'" * view.previous
        return f"${tape.index.get(view.buffer)}{prime}[{view.offset}; {view.shape}; {view.strides}]"

    def line(step: Statement) -> str:
        operands = ", ".join(map(name, step.sources))
        if isinstance(step, Map):
            value = f"{step.formula}{f'.gradient{step.which}' if step.which else ''}({operands})"
        elif isinstance(step, Product):
            value = f"{operands} @ ${tape.index.get(step.right.source)}{'.T' * step.right.transposed}{step.right.shape}"
        else:
            value = f"{step.name if isinstance(step, TileTransform) else 'outer'}({operands})"
        return f"{name(step.target)} {'' if step.merge == 'set' else step.merge}= {value}"

    return "\n".join(map(line, tape.statements))


def verify(tape: Tape) -> None:
    """Raise AssertionError, which shows the statement at fault, unless the tape is safe to run.

    Each view lies in its buffer, nothing is read before it is written, no input is written, the shapes of a statement's
    operands agree, and every exposed buffer is filled.
    """
    # Of an earlier tape's results, only those with a row for each frame outlast their step.
    kept = {x for x in tape.earlier.index if isinstance(x, Buffer) and x.origin is Origin.FRAME} if tape.earlier else ()
    written = {x: np.full(x.size, x.is_input or x.is_cleared or x in kept) for x in tape.index if isinstance(x, Buffer)}

    def cells(view: View) -> np.ndarray:
        reach = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
        low, high = (view.offset + sum(extreme(each, 0) for each in reach) for extreme in (min, max))
        assert 0 <= low <= high < view.buffer.size, "a view leaves its buffer"
        assert view.buffer.is_state or not view.previous, "a buffer has no step before the first"
        return np.ndarray(view.shape, bool, written[view.buffer], view.offset, view.strides)

    for place, step in enumerate(tape.statements):
        try:
            target = step.target
            assert not target.buffer.is_input and target.buffer not in kept, "an input is written"
            for view in step.sources if step.merge == "set" else (target, *step.sources):
                assert cells(view).all() or view.previous, "something is read before it is written"
            assert _shapes_agree(step), "the shapes do not agree"
            cells(target)[...] = True
        except AssertionError as error:
            raise AssertionError(f"{error}, in: {tape_text(tape).splitlines()[place]}") from None
    for buffer in tape.exposed:
        assert written[buffer].all(), f"${tape.index[buffer]} is not filled by:\n{tape_text(tape)}"
    assert not any(x.is_input or x.is_cleared or x.is_state for x in tape.hidden), "a hidden buffer needs first values"


def _shapes_agree(step: Statement) -> bool:
    target, shapes = step.target, [view.shape for view in step.sources]
    if isinstance(step, Product):
        (inner, columns), views = step.right.shape, (step.left, target)
        rows = math.prod(step.left.shape) // inner
        sizes = [step.right.source.size, *(math.prod(view.shape) for view in views)]
        is_in_order = all(view.is_whole or (rows == 1 and view.is_contiguous) for view in views)
        return is_in_order and sizes == [inner * columns, rows * inner, rows * columns]
    if isinstance(step, OuterSum):
        return target.shape == shapes[0] + shapes[1] and all(x.strides[-1] == 1 for x in (target, *step.sources))
    if isinstance(step, TileTransform):
        return target.shape[-1:] == shapes[0][-1:] == shapes[1]
    axes = [shape[::-1] for shape in (step.extent, target.shape, *shapes)]
    return all(len({*sizes} - {1}) <= 1 for sizes in itertools.zip_longest(*axes, fillvalue=1))

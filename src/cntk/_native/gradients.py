"""Deriving the backward statements from the forward ones."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cntk._native.formulas import FORMULAS, reads
from cntk._native.statements import (
    Buffer,
    Gather,
    Map,
    Origin,
    Parts,
    Placed,
    Product,
    RowProduct,
    Span,
    Statement,
    Steps,
    View,
    widest,
)
from cntk._native.translation import Translator


def _rules(statement: Map) -> Iterator[tuple[int, View]]:
    """The operands that get a gradient, each with the entry of its formula."""
    for which, (rule, source) in enumerate(zip(FORMULAS[statement.formula][1:], statement.sources, strict=False), 1):
        if rule is not None and source.buffer.needs_gradient:
            yield which, source


def _named(statement: Map) -> dict[str, View]:
    return {"y": statement.target, **dict(zip("abc", statement.sources, strict=False))}


def values_read(statement: Statement) -> list[View]:
    """The views that a statement's gradients need."""
    if isinstance(statement, Product):
        return [x for x, other in itertools.permutations(statement.sources) if other.buffer.needs_gradient]
    if not isinstance(statement, Map):
        return []
    named = _named(statement)
    return [named[name] for which, _ in _rules(statement) for name in reads(statement.formula, which) if name != "g"]


class Backward:
    """The `statements` that find the `gradients` of buffers from those of the `seeded` ones.

    Each thread adds up its own part of a shared value's gradient, and a weight's is one product over all rows. These
    wait until the gradient is needed. A table that only lookups read gets none: it has `lookups` instead.
    """

    def __init__(self, forward: Translator, seeded: Sequence[tuple[Buffer, bool]]) -> None:
        """With each seeded buffer comes whether its gradient is all ones. If not, that is an input."""
        self._forward, self.statements = forward, list[Placed]()
        self.gradients = {x: Buffer.over(x.space, x.size, is_input=not is_ones) for x, is_ones in seeded}
        self.lookups: dict[Buffer, list[Gather]] = defaultdict(list)
        self._first: list[Placed] = []
        self._parts: dict[Buffer, Buffer] = {}
        self._waiting: dict[Buffer, list[Callable[[], None]]] = defaultdict(list)
        for buffer, is_ones in seeded:
            if is_ones:
                self.statements.append((buffer.space, Map("One", _all_of(self.gradients[buffer]))))
        for span, group in itertools.groupby(reversed(forward.statements), lambda pair: pair[0]):
            self._add_span(span, [statement for _, statement in group])
        for buffer in dict.fromkeys([*self._parts, *self._waiting]):
            self._settle(buffer)
        for table in self.lookups.keys() & self.gradients.keys():
            for lookup in self.lookups.pop(table):
                self._add_gather(lookup)
        self.statements[:0] = self._first

    def _add_span(self, span: Span, statements: Sequence[Statement]) -> None:
        self._before_loop = len(self.statements)
        targets = [statement.target.buffer for statement in statements]
        if isinstance(span, Steps) and not self.gradients.keys().isdisjoint(targets):
            for state in (x for x in targets if x.is_state):
                gradient = self.gradients[state] = Buffer.over(state.space, state.size, is_state=True)
                self._clear(state.space, _all_of(gradient))
                self._clear(Origin.LANE, replace(_all_of(gradient), previous=True))
        for statement, target in zip(statements, targets, strict=True):
            self._settle(target)
            if target not in self.gradients:
                continue
            if isinstance(statement, Map):
                self._add_map(span, statement)
            elif isinstance(statement, Product):
                self._add_product(span, statement)
            elif isinstance(statement, Gather) and statement.sources[0].buffer.needs_gradient:
                if statement.lines in self._forward.lookups:
                    self.lookups[statement.sources[0].buffer].append(statement)
                else:
                    self._add_gather(statement)
            elif statement in self._forward.adjoints:
                self._forward.adjoints[statement](self)

    def hand_on(self, statement: Map) -> None:
        """Once its source's gradient is needed, add that of a shared statement which the forward tape goes without."""
        self._waiting[statement.sources[0].buffer].append(lambda: self._add_span(Origin.SHARED, [statement]))

    def _clear(self, span: Span, view: View) -> None:
        self.statements.insert(self._before_loop, (span, Map("Before add", view)))

    def gradient_of(self, value: View) -> View:
        """The same part of a value's gradient."""
        return replace(value, buffer=self.gradients[value.buffer])

    def _add_map(self, span: Span, statement: Map) -> None:
        named = {"g": self.gradient_of(statement.target), **_named(statement)}
        extent = widest(*(view.shape for view in named.values()))
        for which, source in _rules(statement):
            target, merge = self.target(span, source, math.prod(extent) == source.buffer.size and source.fills_row)
            sources = tuple(named[name] for name in reads(statement.formula, which))
            self.statements.append((span, Map(statement.formula, target, sources, merge, which, extent)))

    def _add_gather(self, statement: Gather) -> None:
        (source,), gradient = statement.sources, self.gradient_of(statement.target)
        target, merge = self.target(source.buffer.space, source, False)
        self.statements.append(
            (gradient.buffer.space, Gather(target, (gradient,), statement.lines, merge, scatter=True))
        )

    def _add_product(self, span: Span, statement: Product) -> None:
        (left, right), gradient = statement.sources, self.gradient_of(statement.target)
        if left.buffer.needs_gradient:
            target, merge = self.target(span, left, left.is_whole)
            self.statements.append((span, Product(target, gradient, right.transposed, merge)))
        if not right.buffer.needs_gradient:
            return
        x, y, weight = (left, gradient, right) if right.is_contiguous else (gradient, left, right.transposed)
        weight = View.whole(weight.buffer, weight.shape, weight.offset, weight.previous)
        if right.buffer.origin is not Origin.SHARED:
            target, merge = self.target(span, weight, weight.is_whole)
            self.statements.append((span, Product(target, x.transposed, y, merge)))
            return
        if isinstance(span, Steps):
            gradient.buffer.origin, gradient.buffer.layout = Origin.FRAME, span.layout

        def multiply() -> None:
            target, merge = self.target(Origin.SHARED, weight, weight.is_whole)
            rows = self._forward.row_counts[gradient.buffer.space]
            self.statements.append((Parts(target.shape[0]), RowProduct(target, (x, y), rows, merge)))

        self._waiting[right.buffer].append(multiply)

    def _settle(self, buffer: Buffer) -> None:
        """Add the statements that complete the gradient of a shared buffer."""
        if buffer in self._parts:
            (target, merge), parts = self.target(Origin.SHARED, _all_of(buffer), False), self._parts.pop(buffer)
            every = View(parts, (parts.shares, buffer.size), (parts.size, 1))
            self.statements.append((Origin.SHARED, Map("Copy", target, (every,), merge)))
        for add in self._waiting.pop(buffer, ()):
            add()

    def target(self, span: Span, value: View, covers: bool) -> tuple[View, str]:
        """Where a contribution to a value's gradient goes, and how. The first one clears the buffer or covers it."""
        buffer = value.buffer
        if buffer.origin is Origin.SHARED and span is not Origin.SHARED:
            if buffer not in self._parts:
                self._parts[buffer] = self._forward.for_threads(buffer.size)
                self._first.append((Origin.SHARED, Map("Before add", _all_of(self._parts[buffer]))))
            return replace(value, buffer=self._parts[buffer]), "add"
        if buffer not in self.gradients:
            gradient = Buffer.over(Origin.LANE if buffer.is_stepwise else buffer.space, buffer.size)
            self.gradients[buffer], gradient.shares = gradient, buffer.shares
            if isinstance(span, Steps) and buffer.origin is Origin.LANE and not buffer.is_stepwise:
                self._clear(Origin.LANE, _all_of(gradient))
            elif covers and buffer.origin is not Origin.SHARE:
                return self.gradient_of(value), "set"
            else:
                self.statements.append((span, Map("Before add", _all_of(gradient))))
        return self.gradient_of(value), "add"


def _all_of(buffer: Buffer) -> View:
    return View.whole(buffer, (buffer.shares * buffer.size,))

"""Deriving the statements of a backward step from those of the forward step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cntk._native.formulas import FORMULAS, reads
from cntk._native.statements import Buffer, Map, Origin, Product, View


class BackwardStep:
    """The backward statements, given the buffers whose gradients are there when a step begins.

    The gradients of weights are left out. Each of `products` gives its part afterwards, for all steps at once.
    """

    def __init__(self, forward: Sequence[Map | Product], seeded: Iterable[Buffer]) -> None:
        self.statements: list[Map | Product] = []
        self.products: list[Product] = []
        self.gradients = {
            x: Buffer(x.size, Origin.FRAME, is_input=not x.is_state, is_cleared=x.is_state, is_state=x.is_state)
            for x in seeded
        }
        for statement in reversed(forward):
            if statement.target.buffer not in self.gradients:
                continue
            gradient = replace(statement.target, buffer=self.gradients[statement.target.buffer])
            if isinstance(statement, Map):
                self._add_map(statement, gradient)
                continue
            if statement.right.source.needs_gradient:
                gradient.buffer.origin = Origin.FRAME
                self.products.append(statement)
            if statement.left.buffer.needs_gradient:
                target, merge = self._target(statement.left, covers=True)
                right = replace(statement.right, transposed=not statement.right.transposed)
                self.statements.append(Product(target, gradient, right, merge))

    def _add_map(self, statement: Map, gradient: View) -> None:
        named = {"g": gradient, "y": statement.target, **dict(zip("abc", statement.sources, strict=False))}
        extent = np.broadcast_shapes(*(view.shape for view in named.values()))
        for which, (rule, source) in enumerate(
            zip(FORMULAS[statement.formula][1:], statement.sources, strict=False), 1
        ):
            if rule is not None and source.buffer.needs_gradient:
                target, merge = self._target(source, covers=math.prod(extent) == source.buffer.size and source.is_whole)
                sources = tuple(named[name] for name in reads(statement.formula, which))
                self.statements.append(Map(statement.formula, target, sources, merge, which, extent))

    def _target(self, value: View, covers: bool) -> tuple[View, str]:
        """Where a contribution to a value's gradient goes. The first in a step clears what the last step left."""
        buffer, merge = value.buffer, "add"
        if buffer not in self.gradients:
            origin = buffer.origin if buffer.is_input else Origin.LANE
            gradient = self.gradients[buffer] = Buffer(buffer.size, Origin.SHARE if origin is Origin.SHARED else origin)
            if buffer.is_input and origin is not Origin.FRAME:
                gradient.is_cleared = True
            elif covers:
                merge = "set"
            else:
                self.statements.append(Map("Before add", View.whole(gradient, (buffer.size,))))
        return replace(value, buffer=self.gradients[buffer]), merge

    def values_read(self) -> set[Buffer]:
        """The buffers of the forward step that must be kept for all steps."""
        read = {view.buffer for step in self.statements if isinstance(step, Map) for view in step.sources}
        return (read | {product.left.buffer for product in self.products}) - set(self.gradients.values())

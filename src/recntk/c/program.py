"""What a model becomes before it is C: a list of steps that read and write views.

Every buffer is finished before its first reader and never changes afterwards, so a step may move to any later place
before its own readers. The exception is state, which only the last steps write.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recntk.c.views import Buffer, Shape, View


class Apply(NamedTuple):
    """An element-wise operation, named as in `loops.OPERATIONS`."""

    operation: str
    arguments: tuple[Expression, ...]


Expression = Apply | View | float


def leaves(expression: Expression) -> Iterator[View | float]:
    """Every operand of an expression, with repeats."""
    if isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from leaves(argument)
    else:
        yield expression


def substitute(expression: Expression, change: Callable[[View], Expression]) -> Expression:
    """Replace each view in an expression."""
    if isinstance(expression, Apply):
        return Apply(expression.operation, tuple(substitute(argument, change) for argument in expression.arguments))
    return change(expression) if isinstance(expression, View) else expression


@dataclass(eq=False)
class Loop:
    """Nested loops, one for each axis of `output`, around an expression whose views have the same shape.

    With `combine` it is a reduction: the output has stride 0 along the reduced axes.
    """

    label: str
    output: View
    expression: Expression
    combine: str | None = None

    @property
    def inputs(self) -> list[View]:
        """The distinct views that the step reads."""
        return list(dict.fromkeys(leaf for leaf in leaves(self.expression) if isinstance(leaf, View)))


@dataclass(eq=False)
class Call:
    """A call of a hand-written kernel on contiguous inputs. `fields` fill the kernel's struct."""

    label: str
    output: View
    kernel: str
    inputs: list[View]
    fields: dict[str, Any]


@dataclass(eq=False)
class Filter(Call):
    """A call of `conv` or `depthwise`, which can take over the element-wise steps that follow it.

    `weights` has the output channels on its first axis. A second input is a residual to add. `activation` reads the
    output and constants, all as views of shape (pixels, channels).
    """

    weights: np.ndarray
    bias: np.ndarray
    low: float = -math.inf
    high: float = math.inf
    activation: Expression | None = None


Step = Loop | Call


@dataclass(frozen=True)
class Port:
    """An input or output of the compiled model.

    `time_axis` is where the source model lays frames side by side. `free_axes` are an input's time and batch.
    """

    name: str
    shape: Shape
    buffer: Buffer
    time_axis: int | None = None
    free_axes: Shape = ()


@dataclass
class Program:
    """The steps of one prediction, and the buffers that outlive it."""

    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]
    states: list[Buffer] = field(default_factory=list)
    reach: int = 0
    """The frames of all its delays together."""

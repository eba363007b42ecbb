"""The few operations that every ONNX op is spelled in. Each appends steps and gives a view of the result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from recntk.c.ir import (
    Apply,
    Buffer,
    Expression,
    Filter,
    KernelCall,
    Loop,
    Step,
    Tensor,
    View,
    constant,
    inverse,
    scratch,
    substitute,
)


class Builder:
    """Collects steps. `label` names those that are added next."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.label = ""
        self.states: list[Buffer] = []
        self.updates: dict[Buffer, View] = {}
        self.reach = 0
        """The frames of all delays together."""

    def write(self, output: View, expression: Expression, combine: str | None = None) -> View:
        """Compute an expression into `output`. A reduction walks its operand in memory order."""
        order = expression.order if combine and isinstance(expression, View) else output.order
        axes = [axis for axis in order if output.shape[axis] != 1]
        expression = substitute(expression, lambda view: view.broadcast(output.shape).transpose(axes))
        if output.size:
            self.steps.append(Loop(self.label, output.transpose(axes), expression, combine))
        return output

    def apply(self, operation: str, *operands: Tensor | float) -> View:
        """An element-wise operation with broadcasting. The result is laid out like its largest operand."""
        shape = np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))
        views = [operand for operand in operands if isinstance(operand, View)]
        order = max(views, key=lambda view: view.size).broadcast(shape).order if views else tuple(range(len(shape)))

        def leaf(operand: Tensor | float) -> Expression:
            if isinstance(operand, View):
                return operand
            values = np.asarray(operand, np.float32)
            if values.size and (values == values.flat[0]).all():
                return float(values.flat[0])
            return constant(values.reshape((1,) * (len(shape) - values.ndim) + values.shape), order)

        return self.write(scratch(shape, order), Apply(operation, tuple(map(leaf, operands))))

    def reduce(self, operation: str, x: View, axes: Sequence[int]) -> View:
        """Combine the elements along `axes`, which stay with size 1."""
        if x.size == 0:
            raise ValueError(f"it reduces an empty tensor of shape {x.shape}")
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        if shape == x.shape:
            return x
        result = scratch(shape, x.order)
        self.write(result.broadcast(x.shape), x, operation)
        return result

    def contiguous(self, x: Tensor) -> View:
        """`x` in row-major order, copied if it must be."""
        x = as_view(x)
        return x if x.is_contiguous else self.write(scratch(x.shape), x)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> View:
        """`x` under another shape, copied if it must be."""
        x = as_view(x)
        if math.prod(shape) != x.size or min(shape, default=0) < 0:
            raise ValueError(f"shape {x.shape} cannot become {tuple(shape)}")
        result = x.reshaped(shape) or self.contiguous(x).reshaped(shape)
        assert result is not None
        return result

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> View:
        """Join tensors along `axis`."""
        views = [as_view(part) for part in parts if part.size] or [as_view(parts[0])]
        if len({view.shape[:axis] + view.shape[axis + 1 :] for view in views}) > 1:
            raise ValueError(f"shapes {[view.shape for view in views]} cannot be joined along axis {axis}")
        if len(views) == 1:
            return views[0]
        bounds = [0, *itertools.accumulate(view.shape[axis] for view in views)]
        model = max(views, key=lambda view: view.size)
        result = scratch((*model.shape[:axis], bounds[-1], *model.shape[axis + 1 :]), model.order)
        for view, (start, stop) in zip(views, itertools.pairwise(bounds), strict=True):
            self.write(result.narrow(axis, range(start, stop)), view)
        return result

    def pad(self, x: View, pads: Sequence[tuple[int, int]], value: float = 0.0) -> View:
        """Add `value` before and after each axis. Negative amounts crop."""
        if any(-min(before, 0) - min(after, 0) >= size for size, (before, after) in zip(x.shape, pads, strict=True)):
            sizes = [size + sum(amounts) for size, amounts in zip(x.shape, pads, strict=True)]
            if min(sizes) < 0:
                raise ValueError(f"pads {list(pads)} crop more than shape {x.shape} has")
            return self.write(scratch(sizes), value)  # Nothing of `x` is left.
        for axis, (before, after) in enumerate(pads):
            x = x.narrow(axis, range(max(-before, 0), x.shape[axis] - max(-after, 0)))
        order = x.order
        amounts = [(0, 0), *((max(pads[axis][0], 0), max(pads[axis][1], 0)) for axis in order)]
        x = self.reshape(x.transpose(order), (1, *x.transpose(order).shape))
        for axis in range(x.ndim - 1, 0, -1):  # The kernel pads two neighbouring axes at once.
            (top, bottom), (left, right) = amounts[axis - 1 : axis + 1]
            if left or right:
                *outer, height, width = x.shape[: axis + 1]
                inner = math.prod(x.shape[axis + 1 :])
                fields = {"images": math.prod(outer), "height": height, "width": width * inner, "top": top}
                fields |= {"bottom": bottom, "left": left * inner, "right": right * inner}
                shape = (*outer, top + height + bottom, left + width + right, *x.shape[axis + 1 :])
                x = self.call("pad", shape, [x], {**fields, "value": value})
                amounts[axis - 1] = (0, 0)
        return self.reshape(x, x.shape[1:]).transpose(inverse(order))

    def gather(self, x: Tensor, axis: int, indices: Tensor) -> View:
        """Pick the entries that a vector of indices names along `axis`."""
        x = as_view(x)
        if x.shape[axis] > 2**24:
            raise ValueError(f"it indexes {x.shape[axis]} entries, and float32 indices reach {2**24}")
        order = x.order
        shape, place = x.transpose(order).shape, order.index(axis)
        outer, inner = shape[:place], shape[place + 1 :]
        fields = {"outer": math.prod(outer), "size": shape[place], "inner": math.prod(inner), "count": indices.size}
        result = self.call("gather", (*outer, indices.size, *inner), [x.transpose(order), indices], fields)
        return result.transpose(inverse(order))

    def whole(self, x: View, low: int, high: int, reason: str, first: int = 0, span: int = 0) -> View:
        """Integers, wrapped round into `span` values from `first`. One outside the bounds refuses the prediction."""
        numbers = {"low": low, "high": high, "first": first, "span": span}
        fields = {"count": x.size, **{key: float(n) for key, n in numbers.items()}, "reason": reason[:500]}
        return self.call("whole", x.shape, [x], fields) if x.size else x

    def call(self, kernel: str, shape: Sequence[int], inputs: Sequence[Tensor], fields: dict[str, Any]) -> View:
        """Run a hand-written kernel whose result is row-major."""
        step = KernelCall(self.label, scratch(shape), kernel, [self.contiguous(x) for x in inputs], fields)
        self.steps.append(step)
        return step.output

    def filter(self, kernel: str, shape: Sequence[int], x: View, weights: np.ndarray, fields: dict[str, Any]) -> View:
        """Run `conv` or `depthwise`. The last axis of `shape` and the first of `weights` are the output channels."""
        weights, bias = weights.astype(np.float32, copy=False), np.zeros(len(weights), np.float32)
        step = Filter(self.label, scratch(shape), kernel, [self.contiguous(x)], fields, weights, bias)
        self.steps.append(step)
        return step.output

    def dense(self, x: View, weights: np.ndarray) -> View:
        """Multiply the last axis of `x` by `weights`, which is (outputs, inputs)."""
        outputs, depth = weights.shape
        if x.shape[-1] != depth:
            raise ValueError(f"shape {x.shape} cannot be multiplied by {(depth, outputs)}")
        fields = {"extent": (1, 1, math.prod(x.shape[:-1])), "step": (0, 0, depth), "groups": 1, "channels": outputs}
        return self.filter("conv", (*x.shape[:-1], outputs), x, weights, {**fields, "depth": depth, "taps": [0]})

    def state(self, initial: np.ndarray) -> View:
        """A tensor that lasts from one prediction to the next. `carry` gives it its next value."""
        self.states.append(Buffer(initial.size, "state", initial.astype(np.float32).ravel()))
        return View.dense(self.states[-1], initial.shape)

    def resumed(self, initial: Tensor) -> tuple[View, View]:
        """A value that is `initial` in the first prediction and later that of a new state, and this state."""
        if isinstance(initial, np.ndarray):
            return (state := self.state(initial)), state
        state, has_begun = self.state(np.zeros(initial.shape, np.float32)), self.state(np.zeros(()))
        self.carry(has_begun, np.ones(()))
        return self.apply("Where", has_begun, state, initial), state

    def carry(self, state: View, value: Tensor) -> None:
        """Have `state` hold `value` during the next prediction."""
        value = self.reshape(value, state.shape)
        if value.buffer.kind == "state":  # It may be overwritten first.
            value = self.write(scratch(value.shape), value)
        self.updates[state.buffer] = value


def as_view(x: Tensor) -> View:
    """`x` itself, or a view of it among the weights."""
    return x if isinstance(x, View) else constant(x)

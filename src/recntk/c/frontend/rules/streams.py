"""Ops along time, in the forms that take one frame and keep the earlier ones as state. `streaming` chooses them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules.shaping import pad_amounts
from recntk.c.frontend.rules.spatial import WindowAxis
from recntk.c.frontend.rules.table import RULES, Node, known
from recntk.c.ir import BYTE_LIMIT, Tensor, View, inverse

RUNNING = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Larger", "ReduceMin": "Smaller"}
RUNNING |= {"GlobalMaxPool": "Larger", "ReduceMean": "Mean", "GlobalAveragePool": "Mean", "CumSum": "Add"}
"""The reductions that can go on from their result so far."""
_LONGEST = 2**24 - 1


def _history(b: Builder, x: View, axis: int, initial: Tensor | float, length: int, hop: int, taps: range) -> View:
    """The frames at `taps` among the `length` before `x` and its own. `initial` stands for those before the first."""
    order = [axis, *(other for other in x.order if other != axis)]
    frame = [x.shape[other] for other in order[1:]]
    if length > _LONGEST or length * math.prod(frame) * 4 >= BYTE_LIMIT:
        raise ValueError(f"it remembers {length} frames, and the limits are {_LONGEST} and 2 GiB")
    if not isinstance(initial, View):
        values = np.asarray(initial).reshape(np.shape(initial) or [1] * x.ndim)
        initial = as_view(first if (values == (first := values.take([0], axis))).all() else values)
    initial = initial.transpose(order).broadcast((initial.shape[axis], *frame))
    fields = {"length": length, "width": math.prod(frame), "first": taps.start, "step": taps.step, "count": len(taps)}
    fields |= {"hop": hop, "initial_step": math.prod(frame) * (initial.shape[0] > 1)}
    ring = b.state(np.zeros(length * math.prod(frame) + 1, np.float32))
    b.reach += length
    return b.call("delay", (len(taps), *frame), [x.transpose(order), initial, ring], fields).transpose(inverse(order))


@dataclass
class Delay:
    """A Concat or a Pad that puts `length` frames in front. It gives those at `taps`, which are all that are read."""

    axis: int
    length: int
    hop: int
    """The new frames in each call."""
    taps: range

    def __call__(self, b: Builder, node: Node, *inputs: Any) -> View:
        """Compile the node."""
        initial: Tensor | float
        x: Any
        if node.op == "Concat":
            *parts, x = inputs
            is_known = all(isinstance(part, np.ndarray) for part in parts)
            initial = np.concatenate(parts, self.axis) if is_known else b.concatenate(parts, self.axis)
        else:
            x, given, value, axes = [*inputs, *[None] * 3][:4]
            pads = pad_amounts(node, x.ndim, given, axes)
            pads[self.axis] = 0, max(pads[self.axis][1], 0)
            x = RULES["Pad"](b, node, x, np.ravel(pads, "F"), value)
            fill = node.get("value", 0.0) if value is None else known(value, "value").item()
            initial = x.narrow(self.axis, range(1)) if node.get("mode") == "edge" else fill
        return _history(b, x, self.axis, initial, self.length, self.hop, self.taps)


@dataclass
class Window:
    """A convolution or a pooling, whose padding in front of the time `axis` becomes the frames before."""

    axis: int
    along: list[WindowAxis]
    hop: int

    def __call__(self, b: Builder, node: Node, x: View, *others: Tensor | None) -> View:
        """Compile the node. Where it gives one frame, it is given only those that it reads."""
        time = self.along[self.axis - 2]
        count, is_one = time.before + time.size, time.outputs == 1 and not time.after
        taps = range(0, count, time.dilation if is_one else 1)
        along = list(self.along)
        along[self.axis - 2] = time._replace(before=0, dilation=time.dilation // taps.step)
        pads, dilations = [a.before for a in along] + [a.after for a in along], [a.dilation for a in along]
        plain = replace(node, attributes=node.attributes | {"auto_pad": "NOTSET", "pads": pads, "dilations": dilations})

        def slide(frames: View, fill: float) -> View:
            frames = _history(b, frames, self.axis, fill, time.before, self.hop, taps) if time.before else frames
            result = RULES[node.op](b, plain, frames, *others)
            assert isinstance(result, View)
            return result

        result = slide(x, -math.inf if node.op == "MaxPool" else 0)
        if node.op != "AveragePool" or node.get("count_include_pad") or not time.before:
            return result
        share = slide(as_view(np.ones((1, 1, *x.shape[2:]))), 0)
        return b.apply("Div", result, share)


def as_it_comes(b: Builder, node: Node, x: Tensor, *others: Tensor | None) -> Tensor:
    """A slice along time that the node before or after it takes over."""
    return x


def first_frame(b: Builder, node: Node, *inputs: Tensor | None) -> View:
    """What the node gives for the first frame, from then on."""
    result = RULES[node.op](b, node, *inputs)
    assert isinstance(result, View)
    held, state = b.resumed(result)
    b.carry(state, held)
    return held


def so_far(b: Builder, node: Node, x: View, *others: Tensor | None) -> View:
    """One of `RUNNING`, over all frames until now."""
    own, operation = RULES[node.op](b, node, x, *others), RUNNING[node.op]
    assert isinstance(own, View)
    if node.integral and operation == "Mean":
        raise ValueError("it takes the mean of integers over time")
    start = {"Mul": 1, "Larger": -math.inf, "Smaller": math.inf}.get(operation, 0)
    earlier = b.state(np.full(own.shape, start, np.float32))
    if operation == "Mean":
        count = b.state(np.zeros(()))
        b.carry(count, now := b.apply("Add", count, 1))
        result = b.apply("Add", earlier, b.apply("Div", b.apply("Sub", own, earlier), now))
    else:
        result = b.apply(operation, earlier, own)
    b.carry(earlier, b.apply("Add", earlier, x) if node.get("exclusive") else result)
    return result

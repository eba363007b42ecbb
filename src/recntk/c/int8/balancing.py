"""Evens out the channels of a tensor before it is quantized, since one grid must serve them all.

In MobileNets some channels are a hundred times smaller than others, and would get a step or two. Such a channel is
enlarged by the step that writes it, and the filters that read it get smaller weights. The model's results stay.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from recntk.c.int8.grids import Flow
from recntk.c.int8.quantizing import Extremes, range_of, telling_range
from recntk.c.ir import Apply, Buffer, Expression, Filter, Loop, Program, Step, View, constant, leaves, substitute

_HEADROOM, _MOST_GAIN = 2, 128
"""A channel grows to half of the tensor's range, since other samples may reach further than the calibration's."""
_LEAST_MEAN_GAIN = 2
"""Below this it is not worth an activation in floats, which a table cannot replace once each channel has a gain."""


@dataclass
class _Reach:
    """The buffers that a change of scale passes on to, and the steps that must undo it."""

    buffers: list[Buffer]
    ends: list[Filter | Loop] = field(default_factory=list)


def _is_linear(expression: Expression, buffer: Buffer) -> bool:
    """Whether scaling the buffer scales the result alike."""
    match expression:
        case View():
            return expression.buffer is buffer
        case Apply("Mul" | "Div" as operation, (x, y)):
            pairs = [(x, y), (y, x)] if operation == "Mul" else [(x, y)]
            return any(
                _is_linear(one, buffer) and all(getattr(leaf, "buffer", None) is not buffer for leaf in leaves(other))
                for one, other in pairs
            )
    return False


def _keeps_channels(loop: Loop, buffer: Buffer, channels: int) -> bool:
    views = [loop.output, *(view for view in loop.inputs if view.buffer is buffer)]
    return all(
        (view.shape[-1:], view.strides[-1:]) == ((channels,), (1,))
        and not any(step % channels for step in (view.offset, *view.strides[:-1]))
        for view in views
    )


def _reach(flow: Flow, start: Buffer, channels: int) -> _Reach | None:
    reach = _Reach([start])
    for buffer in reach.buffers:
        if buffer.kind != "scratch" or len(flow.writers[buffer]) > 1:
            return None
        for step in flow.readers[buffer]:
            if isinstance(step, Filter):
                is_whole = step.inputs[0].is_whole and all(x.buffer is not buffer for x in step.inputs[1:])
                per_pixel = len(step.weights) if step.kernel == "depthwise" else step.weights.shape[-1]
                if not is_whole or per_pixel != channels or step.fields.get("groups", 1) != 1:
                    return None
                reach.ends.append(step)
                continue
            if not isinstance(step, Loop):
                pads = step.kernel == "pad" and step.fields["value"] == 0
                is_aligned = pads and not any(step.fields[key] % channels for key in ("left", "width", "right"))
                pools = step.kernel in ("max_pool", "average_pool") and step.fields["channels"] == channels
                passes = (is_aligned or pools) and step.inputs[0].is_whole
            elif not _keeps_channels(step, buffer, channels):
                return None
            else:
                passes = step.combine in (None, "Add") and _is_linear(step.expression, buffer)
                if not passes and buffer is start and len(step.inputs) == 1 and not step.combine:
                    reach.ends.append(step)
                    continue
            if not passes or step.output.buffer in reach.buffers:
                return None
            reach.buffers.append(step.output.buffer)
    return reach


def _gains(extremes: np.ndarray) -> np.ndarray:
    """For each channel, a factor that keeps it well below the largest. One that was always 0 is left alone."""
    sizes = abs(extremes).max(axis=0)
    gains = np.divide(sizes.max(), _HEADROOM * sizes, out=np.ones_like(sizes), where=sizes > 0)
    return gains.clip(1, _MOST_GAIN).astype(np.float32)


def _enlarge(step: Step, gains: np.ndarray) -> None:
    if isinstance(step, Filter):
        step.weights, step.bias = (step.weights.T * gains).T, step.bias * gains
    elif isinstance(step, Loop):
        step.expression = Apply("Mul", (step.expression, constant(gains).broadcast(step.output.shape)))


def _undo(step: Filter | Loop, buffer: Buffer, gains: np.ndarray) -> None:
    if isinstance(step, Filter):
        step.weights = (step.weights.T / gains).T if step.kernel == "depthwise" else step.weights / gains
    else:
        losses = constant(1 / gains).broadcast(step.output.shape)
        step.expression = substitute(step.expression, lambda x: Apply("Mul", (x, losses)) if x.buffer is buffer else x)


def balance(program: Program, extremes: Extremes) -> Extremes:
    """Change the steps of a simplified program, and give the extremes that its buffers then have."""
    flow = Flow(program.steps)
    writers = {step.output.buffer: step for step in program.steps if isinstance(step, Filter) and len(step.inputs) == 1}
    starts: list[tuple[Step, int]] = [
        (x, len(x.bias)) for x in writers.values() if x.low == 0 or -x.low == x.high == np.inf
    ]
    starts += [
        (step, len(source.bias))
        for step in program.steps
        if isinstance(step, Loop) and not step.combine and len(step.inputs) == 1
        if (source := writers.get(step.inputs[0].buffer)) and not _is_linear(step.expression, source.output.buffer)
        if _keeps_channels(step, source.output.buffer, len(source.bias))
    ]
    changes, scaled = [], dict[Buffer, np.ndarray]()
    for step, channels in starts:
        start = step.output.buffer
        reach = _reach(flow, start, channels) if start in extremes else None
        measured = [buffer for buffer in reach.buffers if buffer in extremes] if reach else []
        if reach and all(extremes[buffer].shape == (3, channels) for buffer in measured):
            own = {
                buffer: extremes[buffer].clip(*telling_range(flow, buffer, range_of(extremes[buffer])))
                for buffer in measured
            }
            if np.mean(gains := _gains(own[start])) >= _LEAST_MEAN_GAIN:
                changes.append((step, reach, gains))
                scaled |= {buffer: scaled.get(buffer, own[buffer]) * gains for buffer in measured}
    for step, reach, gains in changes:
        _enlarge(step, gains)
        for end in reach.ends:
            _undo(end, step.output.buffer, gains)
    return {**extremes, **scaled}

"""Finds how a model runs a frame at a time, or the node that prevents it, from its shapes for one call and for three.

Comparing results cannot do that alone: it sees only as far back as its own few frames.

A call computes the end of each sequence as the source would if the input ended there. That is the new frames, and
more after padding. Frames that later input would change are `open`, and may neither reach an output nor be remembered.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from cntk._onnx.graphs import axis_of, names_read, subgraphs
from recntk.c.frontend.rules import Node
from recntk.c.frontend.rules.recurrence import FIXED_LENGTH
from recntk.c.frontend.rules.shaping import pad_amounts, slice_bounds
from recntk.c.frontend.rules.spatial import window_axes
from recntk.c.frontend.rules.streams import RUNNING, Delay, Window, as_it_comes, first_frame, so_far
from recntk.c.ir import Loop, Step, Tensor, View

PROBE_CALLS = 3
_FAR = 2**20
"""A slice that ends here or later is meant to reach the end."""
_RECURRENT = ("LSTM", "GRU", "RNN", "Scan")
_TAKE_SIZES = ("Reshape", "Expand", "Tile", "Slice", "Gather", "Split", "Resize", "If", *_RECURRENT)
_LOOKS_AHEAD, _FIXED_RANGE = "looks ahead", "takes a fixed range of the frames"
_CHANGES_COUNT = "adds, drops or pairs up frames"


class Seen(NamedTuple):
    """A node outside any loop, with the values that it had in one import and the steps that it became."""

    proto: onnx.NodeProto
    node: Node | None
    """None if it was computed while compiling."""
    inputs: Sequence[Any]
    outputs: Sequence[Tensor]
    steps: Sequence[Step]

    @property
    def title(self) -> str:
        """How messages refer to it."""
        return f"{self.proto.op_type} {self.proto.name or next(filter(None, self.proto.output))}"

    @property
    def reads(self) -> set[str]:
        """The tensors that it takes, which for a condition include the results of its branches."""
        return names_read(self.proto).union(x.name for body in subgraphs(self.proto) for x in body.output)

    @property
    def reduced(self) -> int:
        """The most numbers that it combines into one."""
        loops = [step.output for step in self.steps if isinstance(step, Loop) and step.combine]
        return max((output.size // output.buffer.size for output in loops), default=1)


class _Fault(Exception):
    """What a node does that needs other frames than the present one and those before."""


def _grown(short: Tensor | None, long: Tensor | None) -> list[int]:
    if short is None or long is None:
        return []
    return [axis for axis, pair in enumerate(zip(short.shape, long.shape, strict=False)) if pair[0] != pair[1]]


def _hop(short: Tensor, long: Tensor, axis: int) -> int:
    """The frames that a tensor gains in each call."""
    hop, rest = divmod(long.shape[axis] - short.shape[axis], PROBE_CALLS - 1)
    if rest or hop < 1:
        raise _Fault(_CHANGES_COUNT)
    return hop


def _extra(short: Tensor, long: Tensor) -> int:
    """How many frames a tensor has besides the new ones."""
    axes = _grown(short, long)
    extra = short.shape[axes[0]] - _hop(short, long, axes[0]) if axes else 0
    if len(axes) > 1 or (extra and not isinstance(long, View)):
        raise _Fault(_CHANGES_COUNT)
    return extra


class Plan:
    """`rules` has, by their outputs, the nodes that get another rule than usual. `fault` says why it cannot be done."""

    def __init__(self, short: Mapping[str, Seen], long: Mapping[str, Seen], outputs: Collection[str]) -> None:
        self.rules: dict[str, Callable[..., Tensor]] = {}
        self.fault = ""
        self._readers = Counter([*outputs, *(name for seen in long.values() for name in seen.reads)])
        self._open: Counter[str] = Counter()
        """How many of a tensor's last frames later input would change."""
        self._added: dict[str, str] = {}
        """For each tensor with more frames than the input, or open ones, the node that is to blame."""
        self._summaries: set[str] = set()
        """What holds only until the next frame, and has no time axis: the last frame, say, or a mean."""
        self._counts: set[str] = set()
        for key, seen in long.items():
            try:
                self._visit(key, short.get(key, seen), seen)
            except _Fault as fault:
                self._refuse(seen.title, str(fault))
        for name in filter(self._added.__contains__, outputs):
            self._refuse(self._added[name], _LOOKS_AHEAD if self._open[name] else _CHANGES_COUNT)

    def _refuse(self, title: str, fault: str) -> None:
        self.fault = self.fault or f"its node {title} {fault}, so it cannot run a frame at a time. {FIXED_LENGTH}"

    def _visit(self, key: str, short: Seen, long: Seen) -> None:
        op, reads, names = long.proto.op_type, long.reads, list(filter(None, long.proto.output))
        if op in ("Shape", "Size"):
            return
        self._check_counts(short, long, reads, names)
        is_timed = any(map(_grown, short.inputs, long.inputs))
        is_open = max((self._open[name] for name in reads), default=0)
        if long.node and is_timed:
            is_open = self._along_time(key, short, long, is_open)
        blamed = next((self._added[name] for name in sorted(reads) if name in self._added), long.title)
        for name, few, many in zip(names, short.outputs, long.outputs, strict=True):
            has_time = bool(_grown(few, many)) and isinstance(many, View)
            if (has_time or key in self.rules or op in _RECURRENT) and not self._summaries.isdisjoint(reads):
                raise _Fault("needs a result of the whole sequence at each frame")
            if (extra := _extra(few, many)) < 0 and key not in self.rules:
                raise _Fault(_CHANGES_COUNT)
            if has_time and (extra or is_open):
                self._open[name], self._added[name] = is_open, blamed
            is_settled = has_time or self.rules.get(key) is first_frame or not isinstance(many, View)
            if not is_settled and (is_timed or not self._summaries.isdisjoint(reads)):
                self._summaries.add(name)

    def _check_counts(self, short: Seen, long: Seen, reads: set[str], names: list[str]) -> None:
        """Constants that change with the length of the input may give shapes, but no values."""
        op = long.proto.op_type
        counts = op in ("Range", "CumSum") and not long.node and _grown(short.outputs[0], long.outputs[0])
        if counts or not self._counts.isdisjoint(reads):
            self._counts.update(names)
        pairs = [pair for pair in zip(short.inputs, long.inputs, strict=True) if isinstance(pair[1], np.ndarray)]
        uses_length = op not in _TAKE_SIZES and any(x.shape == y.shape and x.tobytes() != y.tobytes() for x, y in pairs)
        if isinstance(long.outputs[0], View) and (uses_length or names[0] in self._counts):
            raise _Fault("uses the numbers of the frames")

    def _along_time(self, key: str, short: Seen, long: Seen, is_open: int) -> int:
        """Choose a node's rule, and give the number of open frames in its result."""
        assert short.node is not None
        op, axes = short.node.op, _grown(short.inputs[0], long.inputs[0])
        if op == "Concat":
            return self._concat(key, short, long, is_open)
        if axes and op in ("Pad", "Slice", "Gather", "Conv", "ConvTranspose", "MaxPool", "AveragePool"):
            methods = {"Pad": self._pad, "Slice": self._slice, "Gather": self._gather}
            return methods.get(op, self._window)(key, short, long, axes[0], is_open)
        if op.endswith(("QLinearConv", "QLinearAveragePool")) and max(axes, default=0) > 1:
            raise _Fault("slides a quantized window over the frames")
        is_pooled = not any(map(_grown, short.outputs, long.outputs))
        is_summed = op == "CumSum" and [axis_of(short.inputs[1].item(), short.inputs[0].ndim)] == axes
        if op in _RECURRENT or is_summed or (is_pooled and op in RUNNING):
            if is_open or short.node.get("reverse"):
                raise _Fault(f"depends on a later frame{self._cause(long)}")
            if not self._added.keys().isdisjoint(long.reads) or (is_summed and short.inputs[0].shape[axes[0]] > 1):
                raise _Fault("runs over other frames than the input's")
            self.rules |= {key: so_far} if op in RUNNING else {}
        elif op != "If" and (is_pooled or short.reduced != long.reduced):
            raise _Fault("pools over the frames")
        return is_open

    def _cause(self, seen: Seen) -> str:
        return "".join([f" through {self._added[name]}" for name in sorted(seen.reads) if self._open[name]][:1])

    def _remember(self, key: str, rule: Callable[..., Tensor], seen: Seen, spare: int, is_open: int) -> None:
        """Use a rule that keeps all but the last `spare` frames of its input."""
        if is_open > max(spare, 0):
            raise _Fault(f"depends on a later frame{self._cause(seen)}")
        self.rules[key] = rule

    def _source(self, seen: Seen, place: int = 0) -> object:
        """The rule that makes an input, if nothing else reads that."""
        name = seen.proto.input[place]
        return self.rules.get(name) if self._readers[name] == 1 else None

    def _concat(self, key: str, short: Seen, long: Seen, is_open: int) -> int:
        assert short.node is not None
        x, total = short.inputs[-1], short.outputs[0]
        axis = axis_of(short.node.get("axis"), total.ndim)
        timed = [axis in _grown(*pair) for pair in zip(short.inputs, long.inputs, strict=True)]
        if not any(timed) or len(timed) == 1:
            return is_open
        if any(timed[:-1]) or not isinstance(long.inputs[-1], View):
            raise _Fault(_LOOKS_AHEAD if sum(timed) == 1 and not timed[-1] else _CHANGES_COUNT)
        if length := total.shape[axis] - x.shape[axis]:
            hop = _hop(x, long.inputs[-1], axis)
            self._remember(key, Delay(axis, length, hop, range(total.shape[axis])), long, x.shape[axis] - hop, is_open)
        return is_open

    def _pad(self, key: str, short: Seen, long: Seen, axis: int, is_open: int) -> int:
        assert short.node is not None
        x, (given, _, axes) = short.inputs[0], [*short.inputs[1:], None, None, None][:3]
        before, after = pad_amounts(short.node, x.ndim, given, axes)[axis]
        if before > 0:
            if short.node.get("mode") in ("reflect", "wrap") or (after < 0 and not x.size):
                raise _Fault(_LOOKS_AHEAD)
            delay = Delay(axis, before, _hop(x, long.inputs[0], axis), range(short.outputs[0].shape[axis]))
            self._remember(key, delay, long, x.shape[axis] - delay.hop, is_open)
        return max(is_open + after, 0)

    def _window(self, key: str, short: Seen, long: Seen, axis: int, is_open: int) -> int:
        assert short.node is not None
        if axis < 2:
            return is_open
        node, x = short.node, short.inputs[0]
        kernel = short.inputs[1].shape[2:] if node.op.startswith("Conv") else node.get("kernel_shape")
        if node.op == "ConvTranspose":
            if kernel[axis - 2] > 1:
                raise _Fault("spreads a frame over several")
            return is_open
        along = window_axes(node, x.shape[2:], kernel)
        time, hop = along[axis - 2], _hop(x, long.inputs[0], axis)
        if hop % time.stride:
            raise _Fault("skips frames")
        if time.before:
            self._remember(key, Window(axis, along, hop), long, time.size - hop, is_open)
        elif isinstance(delay := self._source(short), Delay) and time.outputs == 1 and not time.after:
            delay.taps, self.rules[key] = delay.taps[:: time.dilation], Window(axis, along, hop)
        settled = (time.before + time.size - is_open - (time.kernel - 1) * time.dilation - 1) // time.stride + 1
        return time.outputs - settled

    def _slice(self, key: str, short: Seen, long: Seen, axis: int, is_open: int) -> int:
        assert short.node is not None and long.node is not None
        bounds, later = (slice_bounds(node, *seen.inputs) for node, seen in ((short.node, short), (long.node, long)))
        if axis not in bounds:
            return is_open
        few, many = short.inputs[0].shape[axis], long.inputs[0].shape[axis]
        kept, more, own = range(few)[bounds[axis]], range(many)[later[axis]], bounds[axis]
        is_fixed = (own.start == later[axis].start < -few) or few < own.stop == later[axis].stop < _FAR
        if own.step != 1 or is_fixed or not more:
            raise _Fault(_FIXED_RANGE)
        if len(kept) == len(more):
            return self._pick(key, long, (kept.start, more.start), (few, many), is_open, len(kept))
        if (kept.start, few - kept.stop) != (more.start, many - more.stop):
            raise _Fault(_FIXED_RANGE)
        source, dropped = self._source(short) if len(bounds) == 1 else None, few - kept.stop
        if not kept and (few, kept.start, len(bounds)) == (1, 0, 1) and self._readers[key] == 1 and not is_open:
            self.rules[key] = as_it_comes  # The delay that reads it leaves the present frame out.
        elif isinstance(source, Delay):
            source.taps, self.rules[key] = source.taps[kept.start : kept.stop], as_it_comes
        elif (
            isinstance(source, Window)
            and not kept.start
            and dropped <= (time := source.along[axis - 2]).after
            and time.stride == 1
        ):
            source.along[axis - 2] = time._replace(after=time.after - dropped, outputs=time.outputs - dropped)
            self.rules[key] = as_it_comes
        return max(is_open - dropped, 0)

    def _gather(self, key: str, short: Seen, long: Seen, axis: int, is_open: int) -> int:
        assert short.node is not None
        if axis_of(short.node.get("axis", 0), short.inputs[0].ndim) != axis:
            return is_open
        if isinstance(long.inputs[1], View) or long.inputs[1].size != 1:
            raise _Fault("picks among the frames")
        few, many = short.inputs[0].shape[axis], long.inputs[0].shape[axis]
        return self._pick(key, long, (short.inputs[1].item() % few, long.inputs[1].item() % many), (few, many), is_open)

    def _pick(
        self, key: str, seen: Seen, starts: tuple[int, int], sizes: tuple[int, int], is_open: int, count: int = 1
    ) -> int:
        """The last frames are at hand, and the first can be kept."""
        if starts == (0, 0) and count == 1:
            self._remember(key, first_frame, seen, sizes[0] - 1, is_open)
        elif sizes[0] - starts[0] != sizes[1] - starts[1]:
            raise _Fault(_FIXED_RANGE)
        return 0

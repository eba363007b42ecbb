"""Finds the nodes that keep a model from running a frame at a time, by their shapes for one frame and for several.

Comparing results cannot do that alone: it sees only as far back as its own few frames.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from recntk.c.frontend.rules.recurrence import FIXED_LENGTH
from recntk.c.ir import Tensor, View

PROBE_LENGTH = 3
_FAR = 2**20
"""A slice that ends here or later is meant to reach the end."""
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_TO_LAST_FRAME = ("Gather", "Slice", "Shape", "Size", "LSTM", "GRU", "RNN", "Scan")


class Seen(NamedTuple):
    """A node of the main graph with the values that it had in one import."""

    node: onnx.NodeProto
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]


def _grown(short: Tensor | None, long: Tensor | None) -> list[int]:
    if short is None or long is None:
        return []
    return [axis for axis, pair in enumerate(zip(short.shape, long.shape, strict=False)) if pair[0] != pair[1]]


def _keeps_frames(short: Tensor, long: Tensor) -> bool:
    return not (axes := _grown(short, long)) or (len(axes) == 1 and long.size == short.size * PROBE_LENGTH)


def _numbers(seen: Seen, place: int, name: str) -> list[int]:
    """A constant input, or the attribute that older opsets have in its place."""
    if place < len(seen.inputs) and isinstance(given := seen.inputs[place], np.ndarray):
        return given.ravel().tolist()
    return next((list(attribute.ints) for attribute in seen.node.attribute if attribute.name == name), [])


def _bounds(seen: Seen, axis: int) -> set[tuple[int, int]]:
    """The start and end of a Slice along an axis, if it has any."""
    starts, ends, axes = (_numbers(seen, *where) for where in enumerate(("starts", "ends", "axes"), 1))
    rank = seen.outputs[0].ndim
    return {(start, end) for start, end, n in zip(starts, ends, axes or range(rank), strict=False) if n % rank == axis}


def _fault(short: Seen, long: Seen, is_delay: bool) -> str | None:
    op, axes = long.node.op_type, _grown(short.inputs[0], long.inputs[0]) if long.inputs else []
    pairs = list(zip(short.outputs, long.outputs, strict=True))
    if not is_delay and not all(_keeps_frames(*pair) for pair in pairs):
        return "adds, drops or pairs up frames"
    if axes and op not in _TO_LAST_FRAME and not any(_grown(*pair) for pair in pairs):
        return "pools over the frames"
    if axes and op == "Pad" and min(_numbers(long, 1, "pads")) < 0:
        return "shifts or crops its frames"
    if op in _WINDOWS:
        weights = long.inputs[1] if op.startswith("Conv") else None
        window = _numbers(long, 1, "kernel_shape") if weights is None else weights.shape[2:]
        return "slides a window over the frames" if any(axis > 1 and window[axis - 2] > 1 for axis in axes) else None
    for axis in axes if op == "Slice" else ():
        if any(start < -1 or 0 <= end < _FAR for start, end in _bounds(short, axis) & _bounds(long, axis)):
            return "takes a fixed range of the frames"
    return None


def check_frames(short: Mapping[str, Seen], long: Mapping[str, Seen], streaming: Collection[str]) -> None:
    """Refuse a model that needs other frames than the present one, apart from what the `streaming` nodes keep."""
    counting: set[str] = set()
    for key, seen in long.items():
        node = seen.node
        fault = _fault(short[key], seen, key in streaming and node.op_type == "Concat")
        counts = node.op_type in ("Range", "CumSum") and _grown(short[key].outputs[0], seen.outputs[0])
        if counts or (node.op_type not in ("Shape", "Size") and not counting.isdisjoint(node.input)):
            counting.update(node.output)
            fault = fault or ("uses the numbers of the frames" if isinstance(seen.outputs[0], View) else None)
        if fault:
            title = f"{node.op_type} {node.name or next(filter(None, node.output))}"
            raise ValueError(f"its node {title} {fault}, so it cannot run a frame at a time. {FIXED_LENGTH}")

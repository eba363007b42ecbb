"""Convolutions and dense layers between bytes: their windows, their packed weights and their multipliers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recntk.c.int8.fixed_point import multiplier, quantized, rounded
from recntk.c.ir import BYTE_LIMIT, INT8, Filter, Grid, IntegerCall, KernelCall, Step, StoredWeights, View

_NARROW_PANEL = 4
"""That of microcontrollers."""


def patch_pixels(panel: int) -> int:
    """How many pixels' inputs a convolution holds at once."""
    return 2 if panel == _NARROW_PANEL else 48


@dataclass(frozen=True)
class _Windows:
    """Where a filter reads: the first fields of its C struct. `taps` has a row and a byte for each."""

    source: View
    extent: tuple[int, ...]
    step: tuple[int, ...]
    height: int
    width: int
    line: int
    taps: np.ndarray

    def without(self, pad: KernelCall) -> _Windows:
        """The same windows over what `pad` reads, which is this image without a border."""
        height, width, top, left = (pad.fields[key] for key in ("height", "width", "top", "left"))
        step = (height * width, *self.step[1:])
        return _Windows(pad.inputs[0], self.extent, step, height, width, width, self.taps - (top, left))


def _padded_size(pad: KernelCall) -> tuple[int, int]:
    f = pad.fields
    return f["top"] + f["height"] + f["bottom"], f["left"] + f["width"] + f["right"]


def _conv_windows(step: Filter, pad: KernelCall | None) -> _Windows:
    """Without a pad to leave out, each input byte counts as a row."""
    extent, steps, taps = tuple(step.fields["extent"]), tuple(step.fields["step"]), np.array(step.fields["taps"])
    flat = _Windows(step.inputs[0], extent, steps, BYTE_LIMIT, BYTE_LIMIT, 1, np.stack([0 * taps, taps], 1))
    if pad is None:
        return flat
    height, width = _padded_size(pad)
    starts, (rows, rest) = np.stack(np.divmod(taps, width), 1), divmod(steps[1], width)
    bottom, right = starts.max(0) + ((extent[1] - 1) * rows + 1, (extent[2] - 1) * steps[2])
    stays_inside = bottom <= height and right + step.fields["depth"] * step.fields["groups"] <= width
    if not stays_inside or (extent[0] > 1 and steps[0] != height * width) or (extent[1] > 1 and rest):
        return flat
    return replace(flat, step=(steps[0], rows, steps[2]), taps=starts).without(pad)


def _depthwise_windows(step: Filter, pad: KernelCall | None) -> _Windows:
    y, x, channels = step.fields["y"], step.fields["x"], len(step.weights)
    places = ([tap * axis.dilation - axis.before for tap in range(axis.kernel)] for axis in (y, x))
    taps, width = np.array(list(itertools.product(*places))) * (1, channels), x.size * channels
    extent, steps = (step.fields["images"], y.outputs, x.outputs), (y.size * width, y.stride, x.stride * channels)
    windows = _Windows(step.inputs[0], extent, steps, y.size, width, width, taps)
    if (
        pad
        and _padded_size(pad) == (y.size, width)
        and not (pad.fields["left"] % channels or pad.fields["right"] % channels)
    ):
        return windows.without(pad)
    return windows


def _levels(step: Filter, stored: StoredWeights, source: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The weights as a row of bytes for each channel, the bias in int32, and what one step of a sum stands for."""
    weights = step.weights.reshape(len(step.weights), -1)
    if stored.scales.size not in (1, len(weights)):
        return None
    scales = np.where(stored.scales > 0, stored.scales, 1).astype(np.float32).ravel()
    steps = weights / scales[:, None]
    levels = np.rint(steps)
    if not (abs(steps - levels) < 1e-3).all() or levels.min() < -128 or levels.max() > 127:
        return None
    units = (
        scales * np.float32(source.scale)
        if stored.is_dense and scales.size == 1
        else scales.astype(float) * source.scale
    )
    bias = rounded(step.bias / units.astype(float))
    if stored.bias is not None and stored.bias.size == bias.size:  # Large ones lost their last digits as floats.
        bias = np.where(np.isclose(bias, stored.bias.ravel(), rtol=1e-6, atol=0), stored.bias.ravel(), bias)
    return (
        (levels.astype(INT8), bias, np.broadcast_to(units.astype(float), bias.shape))
        if abs(bias).max() < 2**31
        else None
    )


def _in_panels(values: np.ndarray, groups: int, panel: int) -> np.ndarray:
    """What each channel has, with each group filled up to whole panels."""
    grouped = values.reshape(groups, len(values) // groups, -1)
    return np.pad(grouped, ((0, 0), (0, -grouped.shape[1] % panel), (0, 0)))


def integer_filter(step: Filter, before: Step | None, panel: int) -> IntegerCall | None:
    """The same step without floats, if its weights are bytes. It takes in the step `before` it if that pads."""
    source, result = step.inputs[0].grid, step.output.grid
    if not (source and result and step.stored) or (found := _levels(step, step.stored, source)) is None:
        return None
    levels, bias, units = found
    is_pad = isinstance(before, KernelCall) and before.kernel == "pad" and before.fields["value"] == 0
    is_whole = before is not None and step.inputs[0].is_whole and before.output.grid == source
    pad = before if isinstance(before, KernelCall) and is_pad and is_whole and before.inputs[0].grid == source else None
    windows = (_conv_windows if step.kernel == "conv" else _depthwise_windows)(step, pad)

    sums, (fractions, shifts) = levels.sum(1, dtype=np.int64), multiplier(units / result.scale)
    low, high = quantized([step.low, step.high], result).tolist()
    fields: dict[str, Any] = {key: getattr(windows, key) for key in ("extent", "step", "height", "width", "line")}
    fields |= {"tap_count": len(windows.taps), "taps": windows.taps.astype(np.int32)}
    fields |= {"input_zero": source.zero, "zero": result.zero, "low": low, "high": high}
    fields["is_usual"] = int(shifts.max() < 0 and (low, high) == (-128, 127))
    by_channel = {"bias": (bias - source.zero * sums).astype(np.int32), "multipliers": fractions.astype(np.int32)}
    by_channel["shifts"] = shifts.astype(INT8)
    if step.kernel == "depthwise":
        fields |= {"channels": len(levels), "weights": levels.T, **by_channel}
        room = {"GATHERED_BYTES": len(levels), "DEPTHWISE_TAPS": len(windows.taps)}
    else:
        groups, length = step.fields["groups"], levels.shape[1]
        quads, is_direct = -(-length // 4), windows.line == len(windows.taps) == 1 and length % 4 == 0
        is_direct = is_direct and windows.source is step.inputs[0]
        if panel > _NARROW_PANEL:
            by_channel["weight_sums"] = sums.astype(np.int32)
        padded = _in_panels(np.pad(levels, ((0, 0), (0, -length % 4))), groups, panel)
        fields |= {key: step.fields[key] for key in ("groups", "channels", "depth")}
        fields |= {"quads": quads, "is_direct": int(is_direct)}
        fields["weights"] = padded.reshape(-1, panel, quads, 4).transpose(0, 2, 1, 3)
        fields |= {key: _in_panels(values, groups, panel) for key, values in by_channel.items()}
        pixels = min(step.output.size // len(levels), patch_pixels(panel))
        room = {"GATHERED_BYTES": 1 if is_direct else 4 * quads, "PATCH_QUADS": pixels * quads, "PATCH_PIXELS": pixels}
    return IntegerCall(step.label, step.output, f"int8_{step.kernel}", [windows.source], fields, room)

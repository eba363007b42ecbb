"""The steps from frames of sound to features, as ONNX. Each takes and gives values of the shape [time, n]."""

from __future__ import annotations

import numpy as np

from cntk._onnx.arrays import END, concat, cut, fixed, reduce, unsqueeze
from cntk._onnx.builder import Value, apply, bounded

OPSET = 18
"""One in which the DFT has its axis as an attribute."""
MOST_COEFFICIENTS = 1 << 24
"""The limit on a matrix that is worked out from a few settings."""
_MOST_OVERLAP = 1024


def width_of(x: Value) -> int:
    """The numbers in a frame."""
    return fixed(x.shape[1], "the size of a frame")


def times(x: Value, rows: np.ndarray) -> Value:
    """Each frame's product with each row of a matrix."""
    return apply("MatMul", x, x.graph.weight(np.ascontiguousarray(rows.T, np.float32), f"{x.graph.prefix}weights"))


def _after_silence(x: Value, frames: int) -> Value:
    bounded(frames * width_of(x), "the numbers that it remembers", MOST_COEFFICIENTS)
    return concat([x.graph.constant(np.zeros((frames, width_of(x)), np.float32)), x], 0)


def delayed(x: Value, frames: int) -> Value:
    """What came so many frames earlier, and zeros at first."""
    return cut(_after_silence(x, frames), 0, 0, -frames) if frames else x


def latest(x: Value, count: int) -> Value:
    """The last `count` samples at the end of each frame. Before the first there are zeros."""
    back = bounded((count - 1) // width_of(x), "the frames that a window reaches back", _MOST_OVERLAP)
    if back:
        longer = _after_silence(x, back)
        x = concat([cut(longer, 0, start, start - back or END) for start in range(back + 1)], 1)
    return cut(x, 1, width_of(x) - count)


def filtered(x: Value, taps: np.ndarray) -> Value:
    """For each sample, the first tap times itself, plus the second times the one before it, and so on."""
    size, reach = width_of(x), bounded(len(taps) - 1, "the number of its further taps", _MOST_OVERLAP)
    longer = latest(x, size + reach)
    first, *others = (cut(longer, 1, reach - at, reach - at + size) * float(tap) for at, tap in enumerate(taps))
    return sum(others, first)


def tapered(x: Value, mean: float) -> Value:
    """Each frame times a symmetric raised cosine with this mean: 0.54 is Hamming's, and 0.5 is Hann's."""
    angles = np.linspace(0, 2 * np.pi, bounded(width_of(x), "the size of its window", MOST_COEFFICIENTS))
    return x * x.graph.constant(mean - (1 - mean) * np.cos(angles), np.float32)


def spectrum(x: Value, size: int) -> Value:
    """The `size // 2 + 1` unscaled magnitudes of each frame, which is padded with zeros or cut to `size`."""
    bounded(size, "the size of its FFT", 1 << 16)
    x = apply("Pad", x, [0, 0, 0, size - width_of(x)]) if size > width_of(x) else cut(x, 1, 0, size)
    return reduce("L2", apply("DFT", unsqueeze(x, [2]), axis=1, onesided=1), [2])


def filter_bank(count: int, rate: float, size: int, bins: int, is_mel: bool = True, offset: float = 0) -> np.ndarray:
    """Triangles over the first `bins` of an FFT of `size`, evenly spaced up to half the rate, in mels or in hertz."""
    bounded(count * bins, "its filters times its frequencies", MOST_COEFFICIENTS)
    steps = np.arange(count + 2) * ((1127 * np.log1p(rate / 1400) if is_mel else rate / 2) / (count + 1))
    corners = np.floor((700 * (np.exp(steps / 1127) - 1) if is_mel else steps) * (size + 1) / rate)[:, None]
    low, peak, high, at = corners[:-2], corners[1:-1], corners[2:], np.arange(bins)
    rising, falling = (at - low + offset) / np.maximum(peak - low, 1), (high - at - offset) / np.maximum(high - peak, 1)
    return np.where(at < peak, rising, falling) * ((low <= at) & (at < high))


def cosines(x: Value, count: int) -> Value:
    """The first terms of each frame's unscaled DCT-II."""
    size = width_of(x)
    bounded(count * size, "its inputs times its outputs", MOST_COEFFICIENTS)
    return times(x, np.cos(np.arange(count)[:, None] * (np.arange(size) + 0.5) * np.pi / size))

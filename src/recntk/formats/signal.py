"""The steps from frames of sound to features, as ONNX. Each takes and gives values of the shape [time, n]."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from cntk._onnx.arrays import concat, cut, fixed, reduce, squeeze, unsqueeze
from cntk._onnx.builder import Value, apply, bounded

OPSET = 18
"""One in which the DFT has its axis as an attribute."""
MOST_COEFFICIENTS = 1 << 24
"""The limit on a matrix that is worked out from a few settings."""
Step = Callable[..., tuple[Value, Sequence[Value]]]
"""From a frame and the states, each of the shape [1, n], to a result and the next states."""


def width_of(x: Value) -> int:
    """The numbers in a frame."""
    return fixed(x.shape[1], "the size of a frame")


def mark_time(model: onnx.ModelProto) -> None:
    """Give the inputs' axis `time` ONNX's denotation, by which it becomes a sequence axis in CNTK."""
    for first in (info.type.tensor_type.shape.dim[0] for info in model.graph.input):
        if first.dim_param == "time":
            first.denotation = "DATA_TIME"


def times(x: Value, rows: np.ndarray) -> Value:
    """Each frame's product with each row of a matrix."""
    return apply("MatMul", x, x.graph.weight(np.ascontiguousarray(rows.T, np.float32), f"{x.graph.prefix}weights"))


def scan(x: Value, initial: Sequence[np.ndarray], step: Step) -> Value:
    """The result of `step` for each frame. Its states start as `initial`."""
    graph, start = x.graph, len(x.graph.nodes)
    states = [graph.value(f"{graph.prefix}state", np.float32, (1, values.size)) for values in initial]
    frame = graph.value(f"{graph.prefix}frame", np.float32, x.shape[1:])
    result, kept = step(unsqueeze(frame, [0]), *states)
    body = graph.body(start, [*states, frame], [*kept, squeeze(result, [0])])
    results = [graph.value(f"{graph.prefix}last", np.float32, state.shape) for state in states]
    results.append(graph.value(f"{graph.prefix}scan", np.float32, (x.shape[0], width_of(result))))
    first = [graph.constant(values.reshape(1, -1), np.float32) for values in initial]
    return graph.add_control("Scan", [*first, x], results, body=body, num_scan_inputs=1)[-1]


def latest(x: Value, count: int) -> Value:
    """The last `count` samples at the end of each frame. Before the first there are zeros."""
    size = width_of(x)
    if count <= size:
        return cut(x, 1, size - count)

    def step(frame: Value, earlier: Value) -> tuple[Value, list[Value]]:
        window = concat([earlier, frame], 1)
        return window, [cut(window, 1, size)]

    return scan(x, [np.zeros(bounded(count - size, "the samples that it remembers", MOST_COEFFICIENTS))], step)


def delayed(x: Value, frames: int) -> Value:
    """What came so many frames earlier, and zeros at first."""
    return cut(latest(x, (frames + 1) * width_of(x)), 1, 0, width_of(x))


def filtered(x: Value, taps: np.ndarray) -> Value:
    """For each sample, the first tap times itself, plus the second times the one before it, and so on."""
    size, reach = width_of(x), bounded(len(taps) - 1, "the number of its further taps", 1024)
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

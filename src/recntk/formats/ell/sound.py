"""The nodes of audio featurizers, and the voice detector."""

from __future__ import annotations

import numpy as np

from cntk._onnx.arrays import cast, concat, cut
from cntk._onnx.builder import Value, apply, bounded
from recntk.formats import signal
from recntk.formats.ell.memory import Memory
from recntk.formats.ell.node import Node, rule

_WEIGHTING = np.array([
    -54.65, -41.71, -25.17, -16.64, -11.29, -7.55, -4.75, -2.66, -1.19, -0.32, 0.03, 0.03, -0.17, -0.44, -0.71, -0.94,
    -1.12, -1.24, -1.32, -1.36, -1.38, -1.39, -1.41, -1.44, -1.5, -1.6, -1.76, -1.97, -2.26, -2.62, -3.09, -3.66, -4.35,
    -5.18, -6.18, -7.36, -8.75, -10.36, -12.12, -13.72, -14.43,
])  # fmt: skip
"""The C-message curve of telephony in dB: at 60 Hz, and at each 100 Hz up to 4000."""
_FIRST_FLOOR = 0.1


@rule("BufferNode")
def _buffer(node: Node) -> Memory:
    return Memory.of(signal.latest(node.vector(), node.record.count("windowSize")))


@rule("DelayNode")
def _delay(node: Node) -> Memory:
    return Memory.of(signal.delayed(node.vector(), node.record.count("windowSize", 0)))


@rule("HammingWindowNode", "HannWindowNode")
def _window(node: Node) -> Memory:
    return Memory.of(signal.tapered(node.vector(), 0.5 if node.record.kind == "HannWindowNode" else 0.54))


@rule("FFTNode")
def _fft(node: Node) -> Memory:
    """Until June 2019 it left out the last frequency. Files that have a size do not tell, but what reads them does."""
    x = node.vector()
    if "fftSize" in node.record:
        return Memory.of(signal.spectrum(x, node.record.count("fftSize", 2)))
    return Memory.of(cut(signal.spectrum(x, signal.width_of(x)), 1, 0, -1))


@rule("MelFilterBankNode", "LinearFilterBankNode")
def _filter_bank(node: Node) -> Memory:
    x, bank, is_mel = node.vector(), node.record["filters"], node.record.kind == "MelFilterBankNode"
    count, size = bank.count("numFilters"), bank.count("fftSize" if "fftSize" in bank else "windowSize")
    filters = signal.filter_bank(
        count, bank.count("rate"), size, signal.width_of(x), is_mel, bank.number("offset", 0.5)
    )
    return Memory.of(signal.times(x, filters[bank.count("begin", 0) : bank.count("end")]))


@rule("DCTNode")
def _dct(node: Node) -> Memory:
    return Memory.of(signal.cosines(node.vector(), node.record.count("numFilters")))


@rule("IIRFilterNode")
def _filter(node: Node) -> Memory:
    """With feedback, a frame's outputs are linear in its inputs and the last outputs, and so one product."""
    taps = node.record["filter"]
    x, feedback = signal.filtered(node.vector(), taps.array("b")), taps.array("a")
    if not (order := len(feedback)):
        return Memory.of(x)
    size = signal.width_of(x)
    rows = np.eye(bounded(order + size, "its frame and its feedback together", 4096))
    with np.errstate(all="ignore"):
        for at in range(order, len(rows)):
            rows[at] -= feedback[::-1] @ rows[at - order : at]
        matrix = rows.astype(np.float32)

    def step(frame: Value, earlier: Value) -> tuple[Value, list[Value]]:
        outputs = signal.times(concat([earlier, frame], 1), matrix)
        return cut(outputs, 1, order), [cut(outputs, 1, size)]

    return Memory.of(signal.scan(x, [np.zeros(order)], step))


@rule("VoiceActivityDetectorNode", "VoiceActivityDetectorCodeNode")
def _voice(node: Node) -> Memory:
    """1 from when a frame's level rises above a floor that follows it slowly, until it sinks below."""
    x, setting = node.vector(), node.record["vad"].number
    size = bounded(signal.width_of(x), "the size of its frames", signal.MOST_COEFFICIENTS)
    hertz = np.arange(size) * 4000 / size
    weights = 10 ** (np.interp(hertz, np.arange(0, 4001, 100).clip(60), _WEIGHTING) / 10) * (hertz > 60) / size
    down, up = (setting("frameDuration") / setting(key) for key in ("tauDown", "tauUp"))
    sinking, rising, leaping = (np.float32(min(rate, 1)) for rate in (down, up, up * setting("gainAtt")))

    def step(level: Value, voice: Value, floor: Value, has_begun: Value) -> tuple[Value, list[Value]]:
        rate = apply("Where", apply("Greater", level, floor * setting("largeInput")), leaping, rising)
        floor = floor + has_begun * apply("Where", apply("Less", level, floor), sinking, rate) * (level - floor)
        is_loud = apply("Greater", level, apply("Max", floor * setting("thresholdUp"), setting("levelThreshold")))
        voice = apply("Max", voice, cast(is_loud, np.float32))
        voice = apply("Where", apply("Less", level, floor * setting("thresholdDown")), 0.0, voice)
        return voice, [voice, floor, cast(apply("Greater", level, -np.inf), np.float32)]

    return Memory.of(signal.scan(signal.times(x, weights[None]), list(np.array([0, _FIRST_FLOOR, 0])[:, None]), step))

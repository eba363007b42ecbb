"""Fourier transforms. The one-sided spectrum of a power of two is an FFT, and any other a matrix."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cntk._onnx.fourier import fourier_matrix
from cntk._onnx.graphs import axis_of
from recntk.c.frontend.builder import Builder
from recntk.c.frontend.rules.table import Node, known, rule
from recntk.c.ir import Tensor, View, inverse


def _transform(b: Builder, x: View, length: int, is_onesided: bool, is_inverse: bool = False) -> View:
    """The last two axes of `x` are the samples and their parts, and become the frequencies and theirs."""
    *outer, size, parts = x.shape
    if parts != 1 or not is_onesided or is_inverse or length < 4 or length.bit_count() != 1:
        matrix = fourier_matrix(size, parts, length, is_onesided, is_inverse)
        return b.reshape(b.dense(b.reshape(x, (*outer, size * parts)), matrix), (*outer, len(matrix) // 2, 2))
    if length > 2**24:
        raise ValueError(f"its length {length} is above {2**24}")
    x = b.pad(b.reshape(x, (*outer, size)), [(0, 0)] * len(outer) + [(0, length - size)])
    angles = np.arange(length // 2) * (-2 * np.pi / length)
    turns = np.stack([np.cos(angles), np.sin(angles)], 1)
    return b.call("fft", (*outer, length // 2 + 1, 2), [x, turns], {"signals": x.size // length, "size": length})


@rule("DFT")
def _dft(b: Builder, node: Node, x: View, length: Tensor | None = None, given: Tensor | None = None) -> View:
    axis = node.get("axis", 1 if node.opset < 20 else -2) if given is None else known(given, "axis").item()
    axis = axis_of(axis, x.ndim)
    order = [*(other for other in range(x.ndim - 1) if other != axis), axis, x.ndim - 1]
    count = x.shape[axis] if length is None else known(length, "length").item()
    return _transform(b, x.transpose(order), count, node.get("onesided"), node.get("inverse")).transpose(inverse(order))


@rule("STFT")
def _stft(
    b: Builder, node: Node, x: View, hop: Tensor, window: Tensor | None = None, size: Tensor | None = None
) -> View:
    x, step = x if x.ndim == 3 else b.reshape(x, (*x.shape, 1)), known(hop, "frame step").item()
    length = known(size, "frame length").item() if size is not None else x.shape[1] if window is None else window.size
    if step < 1 or not 0 < length <= x.shape[1]:
        raise ValueError(f"its frames of {length} samples, {step} apart, do not fit; fix a length with --input-shape")
    (batch, samples, parts), (across, along, within) = x.shape, x.strides
    shape = (batch, (samples - length) // step + 1, length, parts)
    frames = b.contiguous(replace(x, shape=shape, strides=(across, along * step, along, within)))
    frames = frames if window is None else b.apply("Mul", frames, b.reshape(window, (length, 1)))
    return _transform(b, frames, length, node.get("onesided", 1))

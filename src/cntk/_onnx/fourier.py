"""ONNX's DFT as a matrix."""

from __future__ import annotations

import numpy as np

MOST_COEFFICIENTS = 1 << 26


def fourier_matrix(size: int, parts: int, length: int, is_onesided: bool, is_inverse: bool) -> np.ndarray:
    """From `size` samples of 1 or 2 `parts`, padded or cut to `length`, to each frequency's real and imaginary part."""
    if is_onesided and is_inverse:
        raise ValueError("a one-sided inverse is not supported")
    count = length // 2 + 1 if is_onesided else length
    if not 0 < 2 * count * size * parts <= MOST_COEFFICIENTS:
        raise ValueError(f"a transform of {size} samples at length {length} is empty, or too large for a matrix")
    turns = np.outer(np.arange(count), np.arange(size)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if is_inverse else np.exp(-2j * np.pi * turns)
    waves = np.stack([waves, waves * 1j][:parts], -1) * (np.arange(size) < length)[:, None]
    return np.stack([waves.real, waves.imag], 1).reshape(2 * count, -1)

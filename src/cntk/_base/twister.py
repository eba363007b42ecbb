"""The 64-bit Mersenne Twister, CNTK's source of random numbers, which NumPy lacks.

It works on whole blocks of state with NumPy, so that initializing a model does not wait for a compiler.
"""

from __future__ import annotations

import numpy as np

_WORDS, _HALF = 312, 156
_LOW_BITS = np.uint64(2**31 - 1)
_TWIST = np.uint64(0xB5026F5AA96619E9)


class Twister:
    """The stream of `std::mt19937_64` for one seed."""

    def __init__(self, seed: int) -> None:
        words = [seed % 2**64]
        for index in range(1, _WORDS):
            words.append((6364136223846793005 * (words[-1] ^ (words[-1] >> 62)) + index) % 2**64)
        self._state = np.array(words, np.uint64)
        self._ready = np.empty(0, np.uint64)

    def draw(self, count: int) -> np.ndarray:
        """The next `count` 64-bit words."""
        missing = count - len(self._ready)
        if missing > 0:
            self._ready = np.concatenate([self._ready, self._generate(-(-missing // _WORDS) * _WORDS)])
        drawn, self._ready = self._ready[:count], self._ready[count:].copy()
        return drawn

    def uniform(self, count: int) -> np.ndarray:
        """The next `count` draws as doubles from 0 to 1."""
        return self.draw(count) * 2.0**-64

    def _generate(self, count: int) -> np.ndarray:
        # Word n depends on words n-312, n-311 and n-156, so 156 can be made at a time.
        words = np.empty(_WORDS + count, np.uint64)
        words[:_WORDS] = self._state
        for start in range(0, count, _HALF):
            joined = (words[start : start + _HALF] & ~_LOW_BITS) | (words[start + 1 : start + _HALF + 1] & _LOW_BITS)
            mixed = words[start + _HALF : start + _WORDS] ^ (joined >> 1) ^ ((joined & 1) * _TWIST)
            words[start + _WORDS : start + _WORDS + _HALF] = mixed
        self._state = words[count:].copy()
        fresh = words[_WORDS:]
        fresh ^= (fresh >> 29) & np.uint64(0x5555555555555555)
        fresh ^= (fresh << 17) & np.uint64(0x71D67FFFEDA60000)
        fresh ^= (fresh << 37) & np.uint64(0xFFF7EEE000000000)
        fresh ^= fresh >> 43
        return fresh

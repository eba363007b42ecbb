"""CNTK's random numbers: the counter that hands out seeds, the 64-bit Mersenne Twister, and the ziggurat.

It works on whole blocks of state with NumPy, so that a small model does not wait for a compiler.

The area under the bell is cut into layers of equal area. A word picks a sign (bit 0), a layer (bits 1 to 7) and a place
in it (the top 53 bits). Most places lie under the next layer too and are taken at once; the others need more words.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

AUTO_SEED = 2**64 - 3
"""The seed that asks for the next automatic one."""


@dataclass
class _Counter:
    value: int = 0
    fixed: bool = False


_counter = _Counter()


def take_seed(seed: int | None = None, *, workers: int = 1, rank: int = 0) -> int:
    """`seed` itself if the user chose it, else the next automatic one, which differs by `rank` among `workers`."""
    if seed is not None and seed != AUTO_SEED:
        return int(seed)
    if _counter.fixed:
        return _counter.value
    _counter.value += 1
    return (_counter.value - 1) * workers + rank


def get_random_seed() -> int:
    """The next automatic seed, without taking it."""
    return _counter.value


def is_random_seed_fixed() -> bool:
    """Whether all automatic seeds are the same."""
    return _counter.fixed


def reset_random_seed(value: int = 0) -> None:
    """Count automatic seeds from `value` again."""
    _counter.value, _counter.fixed = int(value), False


def set_fixed_random_seed(value: int) -> None:
    """Make every automatic seed `value`."""
    _counter.value, _counter.fixed = int(value), True


WORDS, _HALF, _DEGREE = 312, 156, 19937
TWIST = 0xB5026F5AA96619E9
TEMPERING = (-29, 0x5555555555555555), (17, 0x71D67FFFEDA60000), (37, 0xFFF7EEE000000000), (-43, 2**64 - 1)
"""Each step adds the word to itself, shifted so far to the left and masked."""
_ONE, _LOW_BITS, _HIGH_BITS, _TWIST = (np.array(n, np.uint64) for n in (1, 2**31 - 1, 2**64 - 2**31, TWIST))
_BATCH = 96 * (WORDS - 1)
"""How many words are made at a time at most, so that they stay in the cache while they are worked on."""
_WORTH_A_JUMP = 2**24
"""Making so many words takes about as long as jumping over any number of them."""


class Twister:
    """The stream of `std::mt19937_64` for one seed. `position` counts the words drawn so far."""

    def __init__(self, seed: int) -> None:
        words = [seed % 2**64]
        for index in range(1, WORDS):
            words.append((6364136223846793005 * (words[-1] ^ (words[-1] >> 62)) + index) % 2**64)
        self._state = np.array(words, np.uint64)
        self._ready = np.empty(0, np.uint64)
        self.position = 0

    def peek(self, count: int) -> np.ndarray:
        """The next `count` 64-bit words, which stay in the stream. They must not be written to."""
        if (missing := count - len(self._ready)) > 0:
            batches = [self._generate(min(missing - done, _BATCH)) for done in range(0, missing, _BATCH)]
            self._ready = np.concatenate([self._ready, *batches]) if len(self._ready) or batches[1:] else batches[0]
        return self._ready[:count]

    def draw(self, count: int) -> np.ndarray:
        """The next `count` 64-bit words."""
        drawn = self.peek(count)
        self._ready, self.position = self._ready[count:].copy(), self.position + count
        return drawn

    def skip(self, count: int) -> None:
        """Drop the next `count` words."""
        if count - len(self._ready) > _WORTH_A_JUMP:
            self._state = _jumped(self._state, count - len(self._ready))
            self._ready, self.position = np.empty(0, np.uint64), self.position + count
        else:
            for done in range(0, count, _BATCH):
                self.draw(min(count - done, _BATCH))

    def uniform(self, count: int) -> np.ndarray:
        """The next `count` draws as doubles from 0 to 1."""
        self.fill(values := np.empty(count), 1, 0)
        return values

    def fill(self, target: np.ndarray, scale: float, shift: float) -> None:
        """Set a vector to the next draws from 0 to 1, scaled and shifted. Half precision is rounded from single."""
        for done in range(0, len(target), _BATCH):
            values = self.draw(min(len(target) - done, _BATCH)) * 2.0**-64 * scale + shift
            target[done : done + _BATCH] = values.astype(np.float32) if target.itemsize == 2 else values

    def ziggurat(self, *vectors: np.ndarray) -> tuple[int, int]:
        """Run `decode_normals`."""
        return decode_normals(*(vector.data for vector in vectors))

    def _generate(self, count: int) -> np.ndarray:
        """At least `count` new words."""
        words = _continued(self._state, count)
        self._state = words[-WORDS:].copy()
        fresh = words[WORDS:]
        for shift, mask in TEMPERING:
            fresh ^= (fresh << shift if shift > 0 else fresh >> -shift) & np.uint64(mask)
        return fresh


def _continued(state: np.ndarray, count: int) -> np.ndarray:
    """The state, followed by at least `count` more words of the recurrence."""
    # Word n is word n-156 xor a mix of words n-312 and n-311, so 311 mixes can be made at a time.
    step = WORDS - 1
    words = np.empty(WORDS + -(-count // step) * step, np.uint64)
    words[:WORDS] = state
    for start in range(0, count, step):
        end, later = start + WORDS, words[start + 1 : start + WORDS]
        mix = (((words[start : start + step] & _HIGH_BITS) | (later & _LOW_BITS)) >> _ONE) ^ (later & _ONE) * _TWIST
        np.bitwise_xor(mix[:_HALF], words[end - _HALF : end], words[end : end + _HALF])
        np.bitwise_xor(mix[_HALF:], words[end : end + _HALF - 1], words[end + _HALF : end + step])
    return words


@functools.cache
def _characteristic_polynomial() -> int:
    """That of the recurrence over GF(2), with bit i as the coefficient of x^i. By Berlekamp and Massey."""
    bits = (_continued(Twister(0)._state, 2 * _DEGREE)[WORDS:] & _ONE).tolist()
    current, earlier, length, recent = 1, 1, 0, 0
    for index, bit in enumerate(bits):
        earlier, recent = earlier << 1, recent << 1 | bit
        if (current & recent).bit_count() % 2:
            before, current = current, current ^ earlier
            if 2 * length <= index:
                earlier, length = before, index + 1 - length
    return int(f"{current:b}"[::-1], 2)


def _jumped(state: np.ndarray, count: int) -> np.ndarray:
    """The state `count` words on. It is the sum of those nearer states that x^count names, modulo the polynomial."""
    modulus, power = _characteristic_polynomial(), 1
    for digit in f"{count:b}":
        power = int(f"{power:b}", 4) << int(digit)  # Squaring over GF(2) puts a zero between the bits.
        while (excess := power.bit_length() - modulus.bit_length()) >= 0:
            power ^= modulus << excess
    words = _continued(state, _DEGREE)
    terms = np.flatnonzero([power >> index & 1 for index in range(_DEGREE)])
    return np.array([np.bitwise_xor.reduce(words[terms + place]) for place in range(WORDS)], np.uint64)


_LAYERS = 128
_TAIL = 3.4426198558966521214
"""Where the tail begins if the layers are to close at the top of the bell."""


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """The width of each layer and the height of its floor, with one more entry for the top."""
    floor = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * floor + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths, floors = [area / floor, _TAIL], [0.0, floor]
    while len(widths) < _LAYERS:
        floors.append(floors[-1] + area / widths[-1])
        widths.append(math.sqrt(-2 * math.log(floors[-1])))
    return np.array([*widths, 0.0]), np.array([*floors, 1.0])


def decode_normals(halves: Any, widths: Any, floors: Any, values: Any) -> tuple[int, int]:
    """A scalar loop that fills `values` as far as the words go. It returns the counts of values made and words used.

    Each word comes as its low half and then its high one.
    """
    count, at = 0, 0
    while count < len(values) and at < len(halves):
        low, end = halves[at], at + 2
        layer = (low & 255) // 2
        value = (halves[at + 1] * 2**21 + low // 2**11) * 2.0**-53 * widths[layer]
        is_taken = value < widths[layer + 1]
        if not is_taken and layer > 0:
            if end == len(halves):
                break
            height = (halves[end + 1] * 2.0**32 + halves[end]) * 2.0**-64 * (floors[layer + 1] - floors[layer])
            is_taken, end = floors[layer] + height < math.exp(value * value * -0.5), end + 2
        while not is_taken and layer == 0:
            if end + 4 > len(halves):
                return count, at // 2
            excess = math.log(1 - (halves[end + 1] * 2.0**32 + halves[end]) * 2.0**-64) / -_TAIL
            height = math.log(1 - (halves[end + 3] * 2.0**32 + halves[end + 2]) * 2.0**-64)
            value, is_taken, end = _TAIL + excess, height * -2 > excess * excess, end + 4
        values[count] = value * ((low & 1) * 2 - 1)
        count, at = count + is_taken, end
    return count, at // 2


def normals(stream: Twister, count: int) -> np.ndarray:
    """The stream's next `count` standard normal numbers, as doubles. It uses no more words than they need."""
    values, done, spare = np.empty(count), 0, 16
    while done < count:
        words = stream.peek(min((count - done) * 17 // 16, _BATCH - 32) + spare)
        made, used = stream.ziggurat(words.astype("<u8", copy=False).view(np.uint32), *_tables(), values[done:])
        stream.draw(used)
        done, spare = done + made, spare if used else 2 * spare
    return values

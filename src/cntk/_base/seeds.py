"""CNTK's random numbers: the counter that hands out seeds, the 64-bit Mersenne Twister, and the ziggurat.

It works on whole blocks of state with NumPy, so that a small model does not wait for a compiler.

The area under the bell is cut into layers of equal area. A word picks a sign (bit 0), a layer (bits 1 to 7) and a place
in it (the top 53 bits). Most places lie under the next layer too and are taken at once; the others need more words.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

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

    def ziggurat(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal numbers that these words give, and for each the number of words used up to it."""
        return _decode(words)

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


LAYERS = 128
TAIL = 3.4426198558966521214
"""Where the tail begins if the layers are to close at the top of the bell."""


@functools.cache
def tables() -> tuple[np.ndarray, np.ndarray]:
    """The width of each layer and the height of its floor, with one more entry for the top."""
    floor = math.exp(-(TAIL**2) / 2)
    area = TAIL * floor + math.sqrt(math.pi / 2) * math.erfc(TAIL / math.sqrt(2))
    widths, floors = [area / floor, TAIL], [0.0, floor]
    while len(widths) < LAYERS:
        floors.append(floors[-1] + area / widths[-1])
        widths.append(math.sqrt(-2 * math.log(floors[-1])))
    return np.array([*widths, 0.0]), np.array([*floors, 1.0])


def _tail(words: np.ndarray, start: int) -> tuple[float, int] | None:
    """A value in the tail and the index of the first word not used for it, or None if the words run out."""
    for at in range(start, len(words) - 1, 2):
        excess, height = -np.log(1 - words[at : at + 2] * 2.0**-64)
        if 2 * height > (excess / TAIL) ** 2:
            return TAIL + excess / TAIL, at + 2
    return None


def _decode(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    widths, floors = tables()
    low_bits = (words & np.uint64(255)).view(np.int64)
    layers = low_bits >> 1
    values = (words >> np.uint64(11)).view(np.int64) * 2.0**-53 * widths[layers]
    taken = values < widths[1:][layers]
    ends = np.arange(1, len(words) + 1)
    doubtful = np.flatnonzero(~taken[:-1])
    layer = layers[doubtful]
    heights = floors[layer] + words[doubtful + 1] * 2.0**-64 * (floors[layer + 1] - floors[layer])
    under_bell = heights < np.exp(-(values[doubtful] ** 2) / 2)

    # A word that settles an earlier one's doubt gives no value itself, so these must be gone through in order.
    free = 0
    for at, is_tail, is_under in zip(doubtful.tolist(), (layer == 0).tolist(), under_bell.tolist(), strict=True):
        if at < free:
            continue
        if not is_tail:
            free = at + 2
        elif found := _tail(words, at + 1):
            values[at], free = found
        else:
            taken[at:] = False
            break
        taken[at], taken[at + 1 : free], ends[at] = is_tail or is_under, False, free
    return (values * ((low_bits & 1) * 2 - 1))[taken], ends[taken]


def normals(stream: Twister, count: int) -> np.ndarray:
    """The stream's next `count` standard normal numbers, as doubles. It uses no more words than they need."""
    parts, spare = [np.empty(0)], 16
    while count:
        values, ends = stream.ziggurat(stream.peek(min(count + count // 16, _BATCH - 32) + spare))
        if len(values):
            parts.append(values[:count])
            count -= len(parts[-1])
            stream.draw(int(ends[len(parts[-1]) - 1]))
        else:
            spare *= 2
    return parts[1] if len(parts) == 2 else np.concatenate(parts)

"""Normal numbers from the Mersenne Twister by the 128-layer ziggurat, drawing the same words as CNTK 2.7 does.

The area under the bell is cut into layers of equal area. A word picks a sign (bit 0), a layer (bits 1 to 7) and a place
in it (the top 53 bits). Most places lie under the next layer too and are taken at once; the others need more words.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from cntk._base.twister import Twister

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


def _tail(words: np.ndarray, start: int) -> tuple[float, int] | None:
    """A value in the tail and the index of the first word not used for it, or None if the words run out."""
    for at in range(start, len(words) - 1, 2):
        excess, height = -np.log(1 - words[at : at + 2] * 2.0**-64)
        if 2 * height > (excess / _TAIL) ** 2:
            return _TAIL + excess / _TAIL, at + 2
    return None


def _decode(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that these words give, and for each the number of words used up to it."""
    widths, floors = _tables()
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
        values, ends = _decode(stream.peek(min(count + count // 16, 2**15) + spare))
        if len(values):
            parts.append(values[:count])
            count -= len(parts[-1])
            stream.draw(int(ends[len(parts[-1]) - 1]))
        else:
            spare *= 2
    return np.concatenate(parts)

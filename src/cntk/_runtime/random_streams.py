"""Each random op's place in CNTK 2.7's stream of numbers.

A node's `rngOffset` counts the words that it has used, so a saved model goes on exactly where it was.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

import numpy as np

from cntk._base.dictionary import SizeT
from cntk._base.twister import Twister
from cntk._graph.nodes import Node
from cntk._lower.program import Instruction
from cntk._readers.jit import Loop

_WORDS_TO_LOAD_NUMBA = 2**24


def _fill(state: np.ndarray, words: np.ndarray) -> None:
    """The Twister's words, a whole state at a time. Only for Numba."""
    one, low_bits = np.uint64(1), np.uint64(2**31 - 1)
    both = np.empty(624, np.uint64)
    for start in range(0, len(words), 312):
        both[:312] = state
        for index in range(312):
            mixed = (both[index] & ~low_bits) | (both[index + 1] & low_bits)
            both[index + 312] = both[index + 156] ^ (mixed >> one) ^ (mixed & one) * np.uint64(0xB5026F5AA96619E9)
        block = words[start : start + 312]
        for index in range(312):
            word = state[index] = both[index + 312]
            word ^= (word >> np.uint64(29)) & np.uint64(0x5555555555555555)
            word ^= (word << np.uint64(17)) & np.uint64(0x71D67FFFEDA60000)
            word ^= (word << np.uint64(37)) & np.uint64(0xFFF7EEE000000000)
            block[index] = word ^ (word >> np.uint64(43))


_FILL = Loop(_fill)


class _Stream(Twister):
    """Changes to compiled code once it has drawn enough to pay for loading that."""

    def _generate(self, count: int) -> np.ndarray:
        if self.position < _WORDS_TO_LOAD_NUMBA:
            return super()._generate(count)
        words = np.empty(-(-count // len(self._state)) * len(self._state), np.uint64)
        _FILL.compiled(self._state, words)
        return words


_streams = weakref.WeakKeyDictionary[Node, tuple[int, Twister]]()


@contextlib.contextmanager
def stream_of(instruction: Instruction) -> Iterator[Twister]:
    """The node's stream at its offset, which then moves on by what was drawn."""
    node = instruction.node
    assert node is not None
    seed, position = node.attrs["rngSeed"], node.attrs["rngOffset"]
    kept = _streams.get(node)
    if kept is None or kept[0] != seed or kept[1].position > position:
        kept = _streams[node] = seed, _Stream(seed)
    stream = kept[1]
    stream.skip(position - stream.position)
    yield stream
    node.attrs["rngOffset"] = SizeT(stream.position % 2**64)

"""The Mersenne Twister and the ziggurat of `cntk._base.seeds` as native code, which gives the same numbers."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from cntk._base import seeds
from cntk._native import jit
from cntk._native.ir import Int, Writer
from cntk._native.job import address
from cntk._native.scalar_loops import Loop
from cntk._native.statements import Unsupported
from cntk._runtime.paths import current_path

_LEAST_WORDS = 2**12
"""A stream that has given no more is not worth loading a routine for."""
_DECODE = Loop(seeds.decode_normals)
_Routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
_AT_ONCE = 4
_WORDS, _DOUBLES = (f"<{_AT_ONCE} x {element}>" for element in ("i64", "double"))
_TO_FRACTION = f"splat (double {2.0**-64:.17e})"
_ELEMENTS: dict[type, str] = {np.uint64: "i64", np.float32: "float", np.float64: "double"}


def _at(w: Writer, array: str, index: Int) -> str:
    return w.let(f"getelementptr i64, ptr {array}, i64 {index}")


def _write_words(w: Writer, element: str) -> None:
    """Write `count` words, whole states of them, to `target`: as they are, or as fractions scaled and shifted.

    `state` has room for the state twice, and `factors` are the scale and the shift.
    """

    def op(name: str, left: str, right: Int) -> str:
        return w.let(f"{name} {_WORDS} {left}, {right if isinstance(right, str) else f'splat (i64 {right})'}")

    scale, shift = (w.spread(w.word("%factors", at, "double"), "double") for at in (0, 1))
    with w.loop(0, "%count", seeds.WORDS) as done, w.loop(0, seeds.WORDS, _AT_ONCE) as index:
        places = [_at(w, "%state", w.integer("add", index, ahead)) for ahead in (0, 1, seeds.WORDS // 2, seeds.WORDS)]
        oldest, later, middle = (w.let(f"load {_WORDS}, ptr {place}, align 8") for place in places[:3])
        mix = op("lshr", op("or", op("and", oldest, -(2**31)), op("and", later, 2**31 - 1)), 1)
        word = op("xor", op("xor", middle, mix), op("and", op("mul", op("and", later, 1), -1), seeds.TWIST))
        for place in places[0], places[3]:
            w.do(f"store {_WORDS} {word}, ptr {place}, align 8")
        for distance, mask in seeds.TEMPERING:
            word = op("xor", word, op("and", op("shl" if distance > 0 else "lshr", word, abs(distance)), mask))
        if element != "i64":
            word = w.let(f"uitofp {_WORDS} {word} to {_DOUBLES}")
            for name, operand in ("fmul", _TO_FRACTION), ("fmul", scale), ("fadd", shift):
                word = w.let(f"{name} {_DOUBLES} {word}, {operand}")
        if element == "float":
            word = w.let(f"fptrunc {_DOUBLES} {word} to <{_AT_ONCE} x float>")
        target = w.let(f"getelementptr {element}, ptr %target, i64 {w.integer('add', done, index)}")
        w.do(f"store <{_AT_ONCE} x {element}> {word}, ptr {target}, align 4")


@functools.cache
def _routine(element: str) -> Any:
    _write_words(w := Writer(_AT_ONCE), element)
    try:
        return _Routine(jit.load(w, "ptr %state, ptr %target, ptr %factors, i64 %count"))
    except Unsupported:
        return None


class NativeTwister(seeds.Twister):
    """Changes to native code once it is asked for many words."""

    def _fills(self, target: np.ndarray, scale: float = 1, shift: float = 0) -> bool:
        """Write whole states of new words, or the uniform numbers made of them, unless that is left to NumPy."""
        element = _ELEMENTS.get(target.dtype.type)
        gains = self.position + len(target) > _LEAST_WORDS and current_path() in ("auto", "native")
        if not (routine := element and gains and _routine(element)):
            return False
        state, factors = np.concatenate([self._state, self._state]), np.array([scale, shift], np.float64)
        routine(address(state), address(target), address(factors), len(target))
        self._state = state[: seeds.WORDS]
        return True

    def _generate(self, count: int) -> np.ndarray:
        words = np.empty(count + -count % seeds.WORDS, np.uint64)
        return words if self._fills(words) else super()._generate(count)

    def fill(self, target: np.ndarray, scale: float, shift: float) -> None:
        """Set a vector to the next draws from 0 to 1, scaled and shifted."""
        start = min(len(self._ready), len(target))
        end = len(target) - (len(target) - start) % seeds.WORDS
        super().fill(target[:start], scale, shift)
        if start < end and self._fills(target[start:end], scale, shift):
            self.position, start = self.position + end - start, end
        super().fill(target[start:], scale, shift)

    def ziggurat(self, *vectors: np.ndarray) -> tuple[int, int]:
        """Run `seeds.decode_normals`."""
        return _DECODE.suited_to(len(vectors[0]))(*vectors)

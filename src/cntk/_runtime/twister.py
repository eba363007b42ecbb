"""The Mersenne Twister and the ziggurat of `cntk._base.seeds` as native code, which gives the same numbers."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._base import seeds
from cntk._native import jit
from cntk._native.ir import Int, Writer
from cntk._native.job import address
from cntk._native.statements import Unsupported
from cntk._runtime.paths import current_path

_LEAST_WORDS = 2**12
"""A stream that has given no more is not worth loading a routine for."""
_PARAMETERS = "ptr %first, ptr %second, ptr %third, ptr %tables, ptr %log, i64 %count"
_Routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_int64)
_LOG = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.log)
_AT_ONCE = 4
_WORDS, _DOUBLES = (f"<{_AT_ONCE} x {element}>" for element in ("i64", "double"))
_ELEMENTS: dict[type, str] = {np.uint64: "i64", np.float32: "float", np.float64: "double"}


def _at(w: Writer, array: str, index: Int) -> str:
    return w.let(f"getelementptr i64, ptr {array}, i64 {index}")


def _double(value: float) -> str:
    return f"0x{np.float64(value).view(np.uint64):016X}"


def _write_words(w: Writer, element: str) -> None:
    """Write `count` words, whole states of them, to `second`: as they are, or as fractions scaled and shifted.

    The state is in `first`, with room to have it twice. `third` has the scale and the shift.
    """

    def op(name: str, left: str, right: Int) -> str:
        return w.let(f"{name} {_WORDS} {left}, {right if isinstance(right, str) else f'splat (i64 {right})'}")

    scale, shift = (w.spread(w.word("%third", at, "double"), "double") for at in (0, 1))
    with w.loop(0, "%count", seeds.WORDS) as done, w.loop(0, seeds.WORDS, _AT_ONCE) as index:
        places = [_at(w, "%first", w.integer("add", index, ahead)) for ahead in (0, 1, seeds.WORDS // 2, seeds.WORDS)]
        oldest, later, middle = (w.let(f"load {_WORDS}, ptr {place}, align 8") for place in places[:3])
        mix = op("lshr", op("or", op("and", oldest, -(2**31)), op("and", later, 2**31 - 1)), 1)
        word = op("xor", op("xor", middle, mix), op("and", op("mul", op("and", later, 1), -1), seeds.TWIST))
        for place in places[0], places[3]:
            w.do(f"store {_WORDS} {word}, ptr {place}, align 8")
        for distance, mask in seeds.TEMPERING:
            word = op("xor", word, op("and", op("shl" if distance > 0 else "lshr", word, abs(distance)), mask))
        if element != "i64":
            word = w.let(f"uitofp {_WORDS} {word} to {_DOUBLES}")
            for name, operand in ("fmul", f"splat (double {_double(2.0**-64)})"), ("fmul", scale), ("fadd", shift):
                word = w.let(f"{name} {_DOUBLES} {word}, {operand}")
        if element == "float":
            word = w.let(f"fptrunc {_DOUBLES} {word} to <{_AT_ONCE} x float>")
        target = w.let(f"getelementptr {element}, ptr %second, i64 {w.integer('add', done, index)}")
        w.do(f"store <{_AT_ONCE} x {element}> {word}, ptr {target}, align 4")


def _write_ziggurat(w: Writer) -> None:
    """Write the values of the words in `first` to `second`, and to `third` their number and then where each ends."""

    def op(name: str, left: str | float, right: str | float) -> str:
        return w.let(f"{name} double {', '.join(x if isinstance(x, str) else _double(x) for x in (left, right))}")

    def fraction(index: str) -> str:
        return op("fmul", w.let(f"uitofp i64 {w.word('%first', index)} to double"), 2.0**-64)

    def table(layer: str, ahead: int) -> str:
        return w.word("%tables", w.integer("add", layer, ahead), "double")

    def take(value: str, end: str) -> None:
        sign = w.integer("shl", w.integer("xor", word, 1), 63)
        before = w.word(found, 0)
        signed = w.integer("xor", w.let(f"bitcast double {value} to i64"), sign)
        w.do(f"store i64 {signed}, ptr {_at(w, '%second', before)}")
        w.do(f"store i64 {(after := w.integer('add', before, 1))}, ptr {found}")
        w.do(f"store i64 {end}, ptr {_at(w, '%third', after)}")

    found, free, floors = w.cell("i64", 0), w.cell("i64", 0), seeds.LAYERS + 1
    with w.loop(0, "%count") as index, w.when(w.integer("icmp sge", index, w.word(free, 0))):
        word, following = w.word("%first", index), w.integer("add", index, 1)
        layer = w.integer("lshr", w.integer("and", word, 255), 1)
        place = op("fmul", w.let(f"sitofp i64 {w.integer('lshr', word, 11)} to double"), 2.0**-53)
        value = op("fmul", place, table(layer, 0))
        with w.when(op("fcmp olt", value, table(layer, 1))):
            take(value, following)
        with w.when(op("fcmp uge", value, table(layer, 1))), w.when(w.integer("icmp slt", following, "%count")):
            with w.when(w.integer("icmp ne", layer, 0)):
                low, end = table(layer, floors), w.integer("add", index, 2)
                height = op("fadd", low, op("fmul", fraction(following), op("fsub", table(layer, floors + 1), low)))
                # The series of exp(value^2 / 32), to the power of 16, is one over the bell.
                small, inverse = op("fmul", op("fmul", value, value), 1 / 32), _double(0)
                for power in reversed(range(15)):
                    inverse = op("fadd", op("fmul", inverse, small), 1 / math.factorial(power))
                for _ in range(4):
                    inverse = op("fmul", inverse, inverse)
                w.do(f"store i64 {end}, ptr {free}")
                with w.when(op("fcmp olt", op("fmul", height, inverse), 1.0)):
                    take(value, end)
            with w.when(w.integer("icmp eq", layer, 0)):
                w.do(f"store i64 %count, ptr {free}")
                pair = w.cell("i64", following)
                w.do("br label %tail\ntail:")
                at = w.word(pair, 0)
                with w.when(w.integer("icmp sle", end := w.integer("add", at, 2), "%count")):
                    rests = (op("fsub", 1.0, fraction(w.integer("add", at, ahead))) for ahead in (0, 1))
                    excess, height = (w.let(f"call double %log(double {rest})") for rest in rests)
                    excess = op("fdiv", excess, -seeds.TAIL)
                    w.do(f"store i64 {end}, ptr {pair}")
                    is_under = op("fcmp ogt", op("fmul", height, -2.0), op("fmul", excess, excess))
                    w.do(f"br i1 {is_under}, label %settled, label %tail\nsettled:")
                    w.do(f"store i64 {end}, ptr {free}")
                    take(op("fadd", excess, seeds.TAIL), end)
    w.do(f"store i64 {w.word(found, 0)}, ptr %third")


@functools.cache
def _loaded(write: Callable[..., None], *arguments: str) -> Any:
    write(w := Writer(_AT_ONCE), *arguments)
    try:
        return _Routine(jit.load(w, _PARAMETERS))
    except Unsupported:
        return None


class NativeTwister(seeds.Twister):
    """Changes to native code once it is asked for many words."""

    def _routine(self, count: int, *which: Any) -> Any:
        return (
            _loaded(*which) if self.position + count > _LEAST_WORDS and current_path() in ("auto", "native") else None
        )

    def _fills(self, target: np.ndarray, scale: float = 1, shift: float = 0) -> bool:
        """Write whole states of new words, or the uniform numbers made of them, unless that is left to NumPy."""
        element = _ELEMENTS.get(target.dtype.type)
        if not (routine := element and self._routine(len(target), _write_words, element)):
            return False
        state, factors = np.concatenate([self._state, self._state]), np.array([scale, shift], np.float64)
        routine(address(state), address(target), address(factors), None, None, len(target))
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

    def ziggurat(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal numbers that these words give, and for each the number of words used up to it."""
        if not (routine := self._routine(len(words), _write_ziggurat)):
            return super().ziggurat(words)
        values, ends, tables = np.empty(len(words)), np.empty(len(words) + 1, np.int64), np.concatenate(seeds.tables())
        routine(address(words), address(values), address(ends), address(tables), _LOG, len(words))
        return values[: ends[0]], ends[1 : ends[0] + 1]

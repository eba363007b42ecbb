"""A learner's update of all its float32 weights as one routine, which is made from the learner's formulas.

A formula is a function of `x` and some numbers. It reads and assigns `x.weight`, `x.gradient` and `x.state[slot]`, of
which the gradient only changes for the formulas after it. A sweep applies formulas in turn to each element. Where the
last one returns a value, later sweeps have its sum over the weight in `x.sums`, and the count of its terms in `x.size`.
"""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import platform
import struct
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from cntk._native import jit
from cntk._native.ir import Mask, Vec, Writer
from cntk._native.job import address
from cntk._native.threads import backend

Formulas = tuple[Callable[..., Any], ...]
Sweep = tuple[Formulas, tuple[float, ...]]
"""Formulas, and the numbers that they take, one after another."""

_TASK = 2**14
"""A thread takes about so many elements at a time. Sums go task by task, so threads do not change their rounding."""
_FLOATS_FOR_THREADS = 2**19
"""With fewer in weights, gradients and state together, waking another thread does not pay."""
_MOST_SUMS = 2
_GRADIENT, _SIZE, _ENTRY_WORDS = 0, 1, 8
_HEAD_WORDS, _JOB_WORDS = 5, 32
_PACKERS = [struct.Struct(f"{_HEAD_WORDS}q{count}d").pack_into for count in range(_JOB_WORDS - _HEAD_WORDS + 1)]
_NO_DENORMALS = 0x8040
"""The bits of x86's MXCSR that take such numbers as 0. Averages that die away would else slow each step many times."""
_FLOAT = np.dtype(np.float32)


def evaluate(formulas: Formulas, x: Any, numbers: Sequence[Any]) -> Any:
    """Apply formulas to `x`, and give the last one's value."""
    value, left = None, iter(numbers)
    for formula in formulas:
        value = formula(x, *itertools.islice(left, formula.__code__.co_argcount - 1))
    return value


class _UnfusedWriter(Writer):
    """Rounds each product before a sum takes it, as NumPy would in a user's own learner."""

    def do(self, line: str) -> None:
        super().do(line.replace(" contract ", " "))


@functools.cache
def routine(formulas: Formulas, slots: int, turn: int) -> tuple[int, Callable[[int], None]]:
    """The address of the routine for the sweep numbered `turn`, and a function that calls it.

    Its argument is the job: `(next task, table, entries, sums, most tasks)`, then the numbers as doubles. An entry is
    `(gradient, its size, weight, state, the size of a slot, rows or 0, the size of a line, lines for a task)`.
    The gradient is cut into lines, each of which belongs to one of the rows or else to the same place in the weight.
    """
    w = _UnfusedWriter(jit.vector_width())
    table, entries, sums, most = (w.word("%job", at, kind) for at, kind in enumerate(("ptr", "i64", "ptr", "i64"), 1))
    count = sum(formula.__code__.co_argcount - 1 for formula in formulas)
    assert _HEAD_WORDS + count <= _JOB_WORDS and turn <= _MOST_SUMS
    numbers = [_spread(w, w.word("%job", _HEAD_WORDS + at, "double")) for at in range(count)]
    mode = _flush_denormals(w)

    def take_task() -> str:
        return w.let("atomicrmw add ptr %job, i64 1 monotonic")

    def place_of_sum(sweep: int, task: str) -> str:
        return w.moved(w.moved(sums, most, sweep), task)

    def sum_of(sweep: int, first: str, end: str) -> Vec:
        total = w.cell("double", "0.0")
        with w.loop(first, end) as task:
            term = w.let(f"fpext float {w.let(f'load float, ptr {place_of_sum(sweep, task)}')} to double")
            more = w.let(f"fadd double {term}, {w.word(total, 0, 'double')}")
            w.do(f"store double {more}, ptr {total}")
        return _spread(w, w.word(total, 0, "double"))

    own_task, tasks_before = w.cell("i64", take_task()), w.cell("i64", 0)
    with w.loop(0, entries) as index:
        entry = w.let(f"getelementptr [{_ENTRY_WORDS} x i64], ptr {table}, i64 {index}")
        kinds = "ptr", "i64", "ptr", "ptr", "i64", "ptr", "i64", "i64"
        gradient, size, weight, state, slot_size, rows, width, batch = (w.word(entry, *at) for at in enumerate(kinds))
        lines, first = _divided_up(w, size, width), w.word(tasks_before, 0)
        end = w.integer("add", first, _divided_up(w, lines, batch))
        w.do(f"store i64 {end}, ptr {tasks_before}")
        terms = _spread(w, w.let(f"sitofp i64 {size} to double"))
        earlier = [sum_of(sweep, first, end) for sweep in range(turn)]
        with w.loop(first, end) as task, w.when(w.integer("icmp eq", task, w.word(own_task, 0))):
            total, low = w.cell(w.floats, "zeroinitializer"), w.integer("mul", w.integer("sub", task, first), batch)
            with w.loop(low, _least(w, w.integer("add", low, batch), lines)) as line:
                row = w.cell("i64", line)
                with w.when(w.let(f"icmp ne ptr {rows}, null")):
                    w.do(f"store i64 {w.word(rows, line)}, ptr {row}")
                kept = [weight, *(w.moved(state, slot_size, slot) for slot in range(slots))]
                starts = [w.moved(gradient, line, width), *(w.moved(each, w.word(row, 0), width) for each in kept)]
                length = _least(w, w.integer("sub", size, w.integer("mul", line, width)), width)
                _write_line(w, formulas, numbers, starts, length, total, sums=earlier, size=terms)
            if turn < _MOST_SUMS:
                parts = ("float", "0.0"), (w.floats, w.load(total, None).name)
                reduced = w.call("float", f"llvm.vector.reduce.fadd.v{w.width}f32", *parts, flags="reassoc")
                w.do(f"store float {reduced}, ptr {place_of_sum(turn, task)}")
            w.do(f"store i64 {take_task()}, ptr {own_task}")
    if mode:
        w.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", mode))
    start = jit.load(w, "ptr %job")
    return start, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(start)


def _write_line(
    w: Writer, formulas: Formulas, numbers: list[Vec], starts: list[str], length: str, total: str, **facts: Any
) -> None:
    """`starts` has the gradient, the weight and the slots. What the formulas return is added to the cell `total`."""

    def compute(at: str, mask: str | None) -> None:
        places = [w.moved(start, at) for start in starts]
        gradient, *before = (w.load(place, mask) for place in places)
        x = SimpleNamespace(gradient=gradient, weight=before[0], state=before[1:], **facts)
        term = evaluate(formulas, x, numbers)
        for place, old, new in zip(places[1:], before, [x.weight, *x.state], strict=True):
            if new is not old:
                w.store(new, place, mask)
        if term is not None:
            w.store(w.load(total, None) + (term if mask is None else Mask(w, mask).pick(term, 0)), total, None)

    whole = w.integer("and", length, -w.width)
    with w.loop(0, whole, w.width) as at:
        compute(at, None)
    with w.when(w.integer("icmp slt", whole, length)):
        compute(whole, w.first_places(w.integer("sub", length, whole)))


def _spread(w: Writer, double: str) -> Vec:
    return Vec(w, w.spread(w.let(f"fptrunc double {double} to float")))


def _least(w: Writer, left: str, right: str) -> str:
    return w.call("i64", "llvm.smin.i64", ("i64", left), ("i64", right))


def _divided_up(w: Writer, size: str, part: str) -> str:
    return w.integer("udiv", w.integer("add", size, w.integer("sub", part, 1)), part)


def _flush_denormals(w: Writer) -> str | None:
    """Gives the cell with the thread's mode before. Other processors than x86 take denormal numbers at full speed."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return None
    mode = w.cell("i32", 0)
    w.call("void", "llvm.x86.sse.stmxcsr", ("ptr", mode))
    flushing = w.cell("i32", w.let(f"or i32 {w.word(mode, 0, 'i32')}, {_NO_DENORMALS}"))
    w.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", flushing))
    return mode


class NativeWeights:
    """Contiguous weights, each with an array of state whose first axis runs over at least `slots` such arrays."""

    def __init__(self, weights: Sequence[np.ndarray], states: Sequence[np.ndarray], slots: int) -> None:
        self._weights, self._states, self._slots = weights, states, slots
        self._table = array.array("q")
        for weight, state in zip(weights, states, strict=True):
            self._table.extend([0, 0, _start(weight), _start(state), weight.size, 0, _TASK, 1])
        self._size = sum(weight.size for weight in weights)
        # A task of rows is at least half full, but for the last of a weight.
        self._sums = np.zeros((_MOST_SUMS, 2 * self._size // _TASK + len(weights)), _FLOAT)
        self._job = array.array("q", [0] * _JOB_WORDS)
        self._of_sums, self._argument = (address(self._sums), self._sums.shape[1]), self._job.buffer_info()[0]
        self._entered: list[Callable[[], Any]] = [object] * len(weights)
        """Weak references to the gradients whose addresses the table has."""

    def update(self, gradients: Sequence[np.ndarray | None], sweeps: Sequence[Sweep]) -> None:
        """Update the weights that have a gradient."""
        table, entered, copies = self._table, self._entered, []
        for at, gradient in enumerate(gradients):
            if gradient is None:
                table[at * _ENTRY_WORDS + _SIZE], entered[at] = 0, object
            elif entered[at]() is not gradient:
                copies.append(gradient := _contiguous(gradient))
                assert gradient.size == self._weights[at].size
                table[at * _ENTRY_WORDS + _GRADIENT] = _start(gradient)
                table[at * _ENTRY_WORDS + _SIZE], entered[at] = gradient.size, weakref.ref(gradient)
        self._run(table, sweeps, self._size)

    def update_rows(
        self, at: int, rows: np.ndarray, values: np.ndarray, sweeps: Sequence[Sweep], repeats: bool = False
    ) -> None:
        """Update some rows of one weight. With `repeats` they need not be distinct, as one thread takes them all."""
        weight, values, rows = self._weights[at], _contiguous(values), np.array(rows, np.int64)
        if values.size:
            width = weight.size // len(weight)
            assert values.size == len(rows) * width and rows.view(np.uint64).max() < len(weight)
            own = self._table[at * _ENTRY_WORDS + 2 : at * _ENTRY_WORDS + 5]
            lines = len(rows) if repeats else max(_TASK // width, 1)
            table = array.array("q", [address(values), values.size, *own, address(rows), width, lines])
            self._run(table, sweeps, 0 if repeats else values.size)

    def _run(self, table: array.array[int], sweeps: Sequence[Sweep], size: int) -> None:
        start, words = table.buffer_info()
        threads = backend() if size * (2 + self._slots) >= _FLOATS_FOR_THREADS else None
        for turn, (formulas, numbers) in enumerate(sweeps):
            code, call = routine(formulas, self._slots, turn)
            _PACKERS[len(numbers)](self._job, 0, 0, start, words // _ENTRY_WORDS, *self._of_sums, *numbers)
            if threads and threads.parallel and threads.threads > 1:
                threads.parallel(code, self._argument, threads.threads, 0)
            else:
                call(self._argument)


def _add(x: Any) -> None:
    x.weight += x.gradient


def add_rows(target: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """`np.add.at(target, rows, values)`, which takes many times as long."""
    NativeWeights([target], [target], 0).update_rows(0, rows, values, [((_add,), ())], repeats=True)


def _contiguous(data: np.ndarray) -> np.ndarray:
    return data if data.dtype is _FLOAT and data.flags.carray else np.array(data, _FLOAT, order="C")


def _start(data: np.ndarray) -> int:
    return address(data) if data.size else 0

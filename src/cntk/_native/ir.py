"""Writing one LLVM function as text, with float vectors that take Python's operators."""

from __future__ import annotations

import contextlib
import copy
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Int = str | int
"""A 64-bit integer: the name of a value, or a number."""
_ELEMENTS = {32: "float", 64: "double"}


class Writer:
    """The text of `void @name(parameters)`, for vectors of `width` floats. LLVM turns its cells into registers."""

    def __init__(self, width: int) -> None:
        self.width, self.bits = width, 32
        self.floats, self.ints, self.flags = (f"<{width} x {element}>" for element in ("float", "i32", "i1"))
        self._names = itertools.count()
        self._cells: list[str] = []
        self._lines: list[str] = []
        self._declared: dict[str, str] = {}

    def text(self, name: str, parameters: str) -> str:
        """The finished module."""
        body = "\n".join([*self._cells, *self._lines])
        # LLVM would make calls of `memset` out of some loops, and only its own loader can link those.
        head = f'define void @{name}({parameters}) nounwind "no-builtins" {{'
        return "\n".join([*self._declared.values(), head, body, "ret void}"])

    def of_bits(self, bits: int) -> Writer:
        """A writer of the same function whose vectors hold floats of 32 or of 64 bits."""
        other = copy.copy(self)
        other.bits, other.floats = bits, f"<{self.width} x {_ELEMENTS[bits]}>"
        return other

    def do(self, line: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append(line)

    def let(self, expression: str) -> str:
        """Add an instruction and return the name of its result."""
        name = f"%v{next(self._names)}"
        self.do(f"{name} = {expression}")
        return name

    def call(self, result: str, function: str, *arguments: tuple[str, Int], flags: str = "") -> str:
        """Call an intrinsic with arguments given as (type, value)."""
        self._declared[function] = f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})"
        line = f"call {flags} {result} @{function}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if result != "void":
            return self.let(line)
        self.do(line)
        return ""

    def cell(self, kind: str, value: Int) -> str:
        """A variable, set to `value` here."""
        name = f"%c{next(self._names)}"
        self._cells.append(f"{name} = alloca {kind}")
        self.do(f"store {kind} {value}, ptr {name}")
        return name

    def integer(self, operation: str, left: Int, right: Int) -> str:
        """An operation on two integers, such as "add" or "icmp slt"."""
        return self.let(f"{operation} i64 {left}, {right}")

    def least(self, one: Int, other: Int) -> str:
        """The smaller of two integers."""
        return self.call("i64", "llvm.smin.i64", ("i64", one), ("i64", other))

    def word(self, array: str, index: Int, kind: str = "i64") -> str:
        """An element of an array of 64-bit integers or pointers."""
        return self.let(f"load {kind}, ptr {self.let(f'getelementptr i64, ptr {array}, i64 {index}')}")

    def moved(self, pointer: str, count: Int, stride: Int = 1) -> str:
        """A pointer `count * stride` floats further on."""
        return self.let(f"getelementptr float, ptr {pointer}, i64 {self.integer('mul', count, stride)}")

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """What is added inside the block runs if the condition holds."""
        label = next(self._names)
        self.do(f"br i1 {condition}, label %then{label}, label %end{label}\nthen{label}:")
        yield
        self.do(f"br label %end{label}\nend{label}:")

    @contextlib.contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[str]:
        """What is added inside the block runs for each index in `range(start, stop, step)`."""
        label, counter = next(self._names), self.cell("i64", start)
        self.do(f"br label %head{label}\nhead{label}:")
        index = self.let(f"load i64, ptr {counter}")
        self.do(f"br i1 {self.integer('icmp slt', index, stop)}, label %body{label}, label %end{label}\nbody{label}:")
        yield index
        self.do(f"store i64 {self.integer('add', index, step)}, ptr {counter}\nbr label %head{label}\nend{label}:")

    def spread(self, value: str, element: str = "float") -> str:
        """A vector with `value` in every place."""
        kind = f"<{self.width} x {element}>"
        first = self.let(f"insertelement {kind} poison, {element} {value}, i32 0")
        return self.let(f"shufflevector {kind} {first}, {kind} poison, {self.ints} zeroinitializer")

    def first_places(self, count: str) -> str:
        """A mask of the first `count` places."""
        places = ", ".join(f"i32 {place}" for place in range(self.width))
        return self.let(f"icmp slt {self.ints} <{places}>, {self.spread(self.let(f'trunc i64 {count} to i32'), 'i32')}")

    def vector(self, value: Vec | float) -> Vec:
        """A vector as it is, or a constant in every place."""
        if isinstance(value, Vec):
            return value
        digits = struct.pack(">d", np.float32(value) if self.bits == 32 else value).hex()
        return Vec(self, f"splat ({_ELEMENTS[self.bits]} 0x{digits})")

    def load_one(self, pointer: str) -> Vec:
        """One float, in every place."""
        return Vec(self, self.spread(self.let(f"load float, ptr {pointer}, align 4")))

    def load(self, pointer: str, mask: str | None) -> Vec:
        """Consecutive floats. Places outside the mask are not read, and are 0."""
        if mask is None:
            return Vec(self, self.let(f"load {self.floats}, ptr {pointer}, align 4"))
        arguments = (("ptr", pointer), ("i32", 4), (self.flags, mask), (self.floats, "zeroinitializer"))
        return Vec(self, self.call(self.floats, f"llvm.masked.load.v{self.width}f32.p0", *arguments))

    def store(self, value: Vec, pointer: str, mask: str | None) -> None:
        """Write consecutive floats, but none outside the mask."""
        if mask is None:
            self.do(f"store {self.floats} {value.name}, ptr {pointer}, align 4")
        else:
            arguments = ((self.floats, value.name), ("ptr", pointer), ("i32", 4), (self.flags, mask))
            self.call("void", f"llvm.masked.store.v{self.width}f32.p0", *arguments)


@dataclass(frozen=True)
class Mask:
    """A truth value for each place of a vector."""

    writer: Writer
    name: str

    def pick(self, yes: Vec | float, no: Vec | float) -> Vec:
        """`yes` where the mask is true, else `no`."""
        w = self.writer
        choices = ", ".join(f"{w.floats} {w.vector(choice).name}" for choice in (yes, no))
        return Vec(w, w.let(f"select {w.flags} {self.name}, {choices}"))


@dataclass(frozen=True)
class Vec:
    """A vector of floats in the function being written."""

    writer: Writer
    name: str

    def _with(self, operation: str, other: Vec | float) -> str:
        return self.writer.let(f"{operation} {self.writer.floats} {self.name}, {self.writer.vector(other).name}")

    def __add__(self, other: Vec | float) -> Vec:
        return Vec(self.writer, self._with("fadd contract", other))

    def __sub__(self, other: Vec | float) -> Vec:
        return Vec(self.writer, self._with("fsub contract", other))

    def __mul__(self, other: Vec | float) -> Vec:
        return Vec(self.writer, self._with("fmul contract", other))

    def __truediv__(self, other: Vec | float) -> Vec:
        return Vec(self.writer, self._with("fdiv", other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Vec:
        return self.writer.vector(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.writer.vector(other) / self

    def __neg__(self) -> Vec:
        return self * -1

    def __lt__(self, other: Vec | float) -> Mask:
        return Mask(self.writer, self._with("fcmp olt", other))

    def __le__(self, other: Vec | float) -> Mask:
        return Mask(self.writer, self._with("fcmp ole", other))

    def __gt__(self, other: Vec | float) -> Mask:
        return Mask(self.writer, self._with("fcmp ogt", other))

    def __ge__(self, other: Vec | float) -> Mask:
        return Mask(self.writer, self._with("fcmp oge", other))

    def equals(self, other: Vec | float) -> Mask:
        """Where the two are equal."""
        return Mask(self.writer, self._with("fcmp oeq", other))

    def apply(self, intrinsic: str, *others: Vec) -> Vec:
        """One of LLVM's functions, such as "sqrt", place by place."""
        w = self.writer
        return Vec(
            w, w.call(w.floats, f"llvm.{intrinsic}.v{w.width}f{w.bits}", *((w.floats, v.name) for v in (self, *others)))
        )

    def _converted(self, operation: str, bits: int) -> Vec:
        w = self.writer.of_bits(bits)
        return Vec(w, w.let(f"{operation} {self.writer.floats} {self.name} to {w.floats}"))

    def widened(self) -> Vec:
        """The same numbers as doubles, for arithmetic with other doubles."""
        return self._converted("fpext", 64)

    def narrowed(self) -> Vec:
        """Doubles as floats."""
        return self._converted("fptrunc", 32)

    def bits(self, *steps: tuple[str, int]) -> Vec:
        """The floats whose bits result from these integer operations, such as ("shl", 23), on this one's bits."""
        w = self.writer
        value = w.let(f"bitcast {w.floats} {self.name} to {w.ints}")
        for operation, operand in steps:
            value = w.let(f"{operation} {w.ints} {value}, splat (i32 {operand})")
        return Vec(w, w.let(f"bitcast {w.ints} {value} to {w.floats}"))

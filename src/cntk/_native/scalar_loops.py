"""Scalar loops, such as a parser's, that run as plain Python on little data and as machine code on much.

A loop takes whole numbers and contiguous vectors, and returns nothing, a number or a tuple of numbers. It may use
assignments, `if`, `while`, `for` over a `range`, arithmetic, `len`, `min`, `max`, `math.exp` and `math.log`. Its
numbers are doubles or 64-bit integers, and a variable keeps the kind of its first value. Compiled, it checks no index,
and only a constant one may be negative.
"""

from __future__ import annotations

import array
import ast
import ctypes
import functools
import inspect
import struct
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.host import no_fork, uninterrupted
from cntk._native import jit
from cntk._native.ir import Writer
from cntk._native.statements import Unsupported

STEPS_TO_COMPILE = 20_000
"""How many steps of Python, such as bytes parsed, take about as long as translating a loop and loading its code."""

_INT, _FLOAT = "i64", "double"
_LIBRARY = ("exp", "log", "pow")
"""The C functions whose addresses come first in a call's words. The arguments follow, and make way for the results."""
_OF_INTS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitOr: "or", ast.BitAnd: "and"}
_OF_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_TESTS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
}


class Loop:
    """A function that is compiled once interpreting it has cost as much as that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._steps = 0

    def suited_to(self, steps: int) -> Callable[..., Any]:
        """The quicker form for work of about `steps` steps."""
        self._steps += steps
        return self.compiled if self._steps > STEPS_TO_COMPILE else self.interpreted

    def interpreted(self, *arguments: Any) -> Any:
        """Run as Python, on memory views, which index quickly and give Python's own numbers."""
        return self._function(*(item.data if isinstance(item, np.ndarray) else item for item in arguments))

    def compiled(self, *arguments: Any) -> Any:
        """Run as machine code, without the interpreter lock, if this system allows that."""
        kinds = tuple([item.dtype if isinstance(item, np.ndarray) else None for item in arguments])
        if kinds not in self._compiled:
            with no_fork:
                self._compiled[kinds] = self._compiled.get(kinds) or _compile(self._function, kinds) or self.interpreted
        return self._compiled[kinds](*arguments)


@uninterrupted
def _compile(function: Any, kinds: Sequence[np.dtype | None]) -> Callable[..., Any] | None:
    try:
        translation = _Translation(function, kinds)
        routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.load(translation, "ptr %words"))
    except (Unsupported, OSError):  # The system forbids generated code, or the source is not installed.
        return None
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    head = array.array("q", [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _LIBRARY])
    results = struct.Struct("".join("d" if kind == _FLOAT else "q" for kind in translation.results))

    def run(*arguments: Any) -> Any:
        words = head[:]
        for item in arguments:
            if isinstance(item, np.ndarray) and (item.ndim != 1 or not item.flags.c_contiguous):
                raise ValueError(f"{function.__name__} takes only contiguous vectors.")
            words.extend((item.ctypes.data, len(item)) if isinstance(item, np.ndarray) else (int(item), 0))
        words.frombytes(bytes(results.size))
        routine(words.buffer_info()[0])
        found = results.unpack_from(words, 8 * len(head))
        return found if len(found) > 1 else found[0] if found else None

    return run


class _Number(NamedTuple):
    """The kind and name of a value, or of the cell that holds a variable."""

    kind: str
    name: str


_ZERO = _Number(_INT, "0")


class _Vector(NamedTuple):
    dtype: np.dtype
    start: str
    length: str

    @property
    def element(self) -> str:
        size = self.dtype.itemsize
        return {4: "float", 8: "double"}[size] if self.dtype.kind == "f" else f"i{8 * size}"


class _Translation(Writer):
    """The IR of a function, for arguments that are vectors of these types, or with None whole numbers."""

    def __init__(self, function: Any, kinds: Sequence[np.dtype | None]) -> None:
        super().__init__(1)
        self.results: list[str] = []
        self._globals, self._locals = function.__globals__, set(function.__code__.co_varnames)
        self._variables: dict[object, _Number] = {}
        self._vectors: dict[str, _Vector] = {}
        self._jumps: list[dict[type, str]] = []
        self._functions = {name: self.word("%words", at, "ptr") for at, name in enumerate(_LIBRARY)}
        for index, (name, dtype) in enumerate(zip(inspect.signature(function).parameters, kinds, strict=True)):
            at = len(_LIBRARY) + 2 * index
            if dtype is None:
                self._set(name, _Number(_INT, self.word("%words", at)))
            else:
                self._vectors[name] = _Vector(dtype, self.word("%words", at, "ptr"), self.word("%words", at + 1))
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
        self._block(getattr(definition, "body", []))

    def _label(self) -> str:
        return f"block{next(self._names)}"

    def _go(self, target: str, following: str) -> None:
        self.do(f"br label %{target}\n{following}:")

    def _branch(self, test: ast.expr, otherwise: str) -> None:
        """Go on if the test holds, and else jump."""
        truth, following = self._test(ast.NotEq, self._value(test), _ZERO), self._label()
        self.do(f"br i1 {truth}, label %{following}, label %{otherwise}\n{following}:")

    def _as(self, kind: str, value: _Number) -> str:
        if kind == _INT != value.kind:
            raise TypeError("A loop has a float where it needs an integer.")
        return value.name if kind == value.kind else self.let(f"sitofp i64 {value.name} to double")

    def _set(self, key: object, value: _Number) -> None:
        if key not in self._variables:
            self._variables[key] = _Number(value.kind, self.cell(value.kind, value.name))
        kind, cell = self._variables[key]
        self.do(f"store {kind} {self._as(kind, value)}, ptr {cell}")

    def _get(self, key: object) -> _Number:
        kind, cell = self._variables[key]
        return _Number(kind, self.let(f"load {kind}, ptr {cell}"))

    def _element(self, name: str, index: ast.expr) -> tuple[_Vector, str]:
        vector, at = self._vectors[name], self._as(_INT, self._value(index))
        at = self.integer("add", vector.length, at) if at.startswith("-") else at
        return vector, self.let(f"getelementptr {vector.element}, ptr {vector.start}, i64 {at}")

    def _assign(self, target: ast.expr, value: _Number) -> None:
        match target:
            case ast.Name(name):
                self._set(name, value)
            case ast.Subscript(ast.Name(name), index):
                vector, place = self._element(name, index)
                kind, narrow = (_FLOAT, "fptrunc") if vector.dtype.kind == "f" else (_INT, "trunc")
                stored = self._as(kind, value)
                stored = stored if kind == vector.element else self.let(f"{narrow} {kind} {stored} to {vector.element}")
                self.do(f"store {vector.element} {stored}, ptr {place}, align 1")
            case _:
                raise TypeError(f"A loop cannot assign to {ast.unparse(target)}.")

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Expr(ast.Constant()):
                    pass
                case ast.Assign([target], value):
                    for one, number in zip(getattr(target, "elts", [target]), self._values(value), strict=True):
                        self._assign(one, number)
                case ast.AugAssign(target, op, value):
                    self._assign(target, self._arithmetic(type(op), self._value(target), self._value(value)))
                case ast.If(test, body, rest):
                    self._either(test, functools.partial(self._block, body), functools.partial(self._block, rest))
                case ast.While(test, body, []):
                    self._repeat(functools.partial(self._branch, test), body)
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _] as bounds), body, []):
                    self._count(name, [_ZERO, *map(self._value, bounds)][-2:], body)
                case ast.Break() | ast.Continue():
                    self._go(self._jumps[-1][type(statement)], self._label())
                case ast.Return(ast.expr() as value):
                    numbers = self._values(value)
                    self.results = self.results or [number.kind for number in numbers]
                    for at, (kind, number) in enumerate(zip(self.results, numbers, strict=True), len(_LIBRARY)):
                        place = self.let(f"getelementptr i64, ptr %words, i64 {at}")
                        self.do(f"store {kind} {self._as(kind, number)}, ptr {place}")
                    self.do(f"ret void\n{self._label()}:")
                case _:
                    raise TypeError(f"A loop cannot have {ast.unparse(statement)}.")

    def _either(self, test: ast.expr, yes: Callable[[], None], no: Callable[[], None]) -> None:
        otherwise, end = self._label(), self._label()
        self._branch(test, otherwise)
        yes()
        self._go(end, otherwise)
        no()
        self._go(end, end)

    def _repeat(self, leave_if_done: Callable[[str], None], body: Sequence[ast.stmt]) -> None:
        head, end = self._label(), self._label()
        self._go(head, head)
        leave_if_done(end)
        self._jumps.append({ast.Continue: head, ast.Break: end})
        self._block(body)
        self._jumps.pop()
        self._go(head, end)

    def _count(self, name: str, bounds: Sequence[_Number], body: Sequence[ast.stmt]) -> None:
        counter = object()
        self._set(counter, bounds[0])

        def advance(end: str) -> None:
            index = self._get(counter)
            with self.when(self._test(ast.GtE, index, bounds[1])):
                self._go(end, self._label())
            self._set(name, index)
            self._set(counter, _Number(_INT, self.integer("add", index.name, 1)))

        self._repeat(advance, body)

    def _values(self, node: ast.expr) -> list[_Number]:
        """The numbers of a tuple, or a single one."""
        if not isinstance(node, ast.IfExp):
            return list(map(self._value, getattr(node, "elts", [node])))
        keys: set[tuple[ast.expr, int]] = set()

        def choose(branch: ast.expr) -> None:
            for at, number in enumerate(self._values(branch)):
                self._set((node, at), number)
                keys.add((node, at))

        self._either(node.test, lambda: choose(node.body), lambda: choose(node.orelse))
        return [self._get((node, at)) for at in range(len(keys))]

    def _value(self, node: ast.expr) -> _Number:
        if not any(isinstance(part, ast.Name) and part.id in self._locals for part in ast.walk(node)):
            constant = eval(compile(ast.Expression(node), "<constant>", "eval"), self._globals)
            if isinstance(constant, float):
                return _Number(_FLOAT, f"0x{struct.pack('>d', constant).hex()}")
            return _Number(_INT, str(int(constant)))
        match node:
            case ast.Name(name):
                return self._get(name)
            case ast.Subscript(ast.Name(name), index):
                vector, place = self._element(name, index)
                kind, widen = {"f": (_FLOAT, "fpext"), "i": (_INT, "sext")}.get(vector.dtype.kind, (_INT, "zext"))
                loaded = self.let(f"load {vector.element}, ptr {place}, align 1")
                is_wide = kind == vector.element
                return _Number(kind, loaded if is_wide else self.let(f"{widen} {vector.element} {loaded} to {kind}"))
            case ast.BinOp(left, op, right):
                return self._arithmetic(type(op), self._value(left), self._value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return self._truth(self._test(ast.Eq, self._value(operand), _ZERO))
            case ast.Compare(left, [op], [right]):
                return self._truth(self._test(type(op), self._value(left), self._value(right)))
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return self._value(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in pairs]))
            case ast.BoolOp(op, operands):
                end, settles = self._label(), ast.Eq if isinstance(op, ast.And) else ast.NotEq
                for operand in operands:
                    self._set(node, self._value(operand))
                    with self.when(self._test(settles, self._get(node), _ZERO)):
                        self._go(end, self._label())
                self._go(end, end)
                return self._get(node)
            case ast.IfExp():
                (number,) = self._values(node)
                return number
            case ast.Call(ast.Name("len"), [ast.Name(name)]):
                return _Number(_INT, self._vectors[name].length)
            case ast.Call(ast.Name("min" | "max" as which), [left, right]):
                a, b = self._value(left), self._value(right)
                is_b = self._test(ast.Lt if which == "min" else ast.Gt, b, a)
                return _Number(a.kind, self.let(f"select i1 {is_b}, {a.kind} {self._as(a.kind, b)}, {a.kind} {a.name}"))
            case ast.Call(ast.Attribute(ast.Name("math"), "exp" | "log" as name), [operand]):
                return self._from_library(name, self._value(operand))
        raise TypeError(f"A loop cannot have {ast.unparse(node)}.")

    def _truth(self, bit: str) -> _Number:
        return _Number(_INT, self.let(f"zext i1 {bit} to i64"))

    def _from_library(self, name: str, *operands: _Number) -> _Number:
        arguments = ", ".join(f"double {self._as(_FLOAT, operand)}" for operand in operands)
        return _Number(_FLOAT, self.let(f"call double {self._functions[name]}({arguments})"))

    def _test(self, op: type, a: _Number, b: _Number) -> str:
        if a.kind == b.kind == _INT:
            return self.integer(f"icmp {_TESTS[op][0]}", a.name, b.name)
        return self.let(f"fcmp {_TESTS[op][1]} double {self._as(_FLOAT, a)}, {self._as(_FLOAT, b)}")

    def _arithmetic(self, op: Any, a: _Number, b: _Number) -> _Number:
        if op is ast.Pow:
            return self._from_library("pow", a, b)
        if op is ast.Div or _FLOAT in (a.kind, b.kind):
            return _Number(_FLOAT, self.let(f"{_OF_FLOATS[op]} double {self._as(_FLOAT, a)}, {self._as(_FLOAT, b)}"))
        if op not in (ast.FloorDiv, ast.Mod):
            return _Number(_INT, self.integer(_OF_INTS[op], a.name, b.name))
        # The divisor must be positive. Any other counts as 1, so that it cannot end the process.
        divisor = self.call(_INT, "llvm.smax.i64", (_INT, b.name), (_INT, 1))
        quotient, rest = self.integer("sdiv", a.name, divisor), self.integer("srem", a.name, divisor)
        sign = self.integer("ashr", rest, 63)
        left, right = (quotient, sign) if op is ast.FloorDiv else (rest, self.integer("and", sign, divisor))
        return _Number(_INT, self.integer("add", left, right))

"""BrainScript's grammar. Line ends mean nothing: an expression goes on as long as an operator follows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from recntk.brainscript.networks.script.tokens import Token, tokens_of
from recntk.brainscript.source import ConfigError, Place, Text

MAX_NESTING = 150
"""How deeply expressions may stand inside each other."""
_LEVELS = ("=>", ":", ">> <<", "||", "&&", "== != < <= > >=", "+ - with", "* / .* ** %", "", ". [ ( {")
_BINDING = {mark: level for level, marks in enumerate(_LEVELS) for mark in marks.split()}
_UNARY = _LEVELS.index("")
_PARTNERS = {"(": ")", "{": "}", "[": "]"}


class Expression(NamedTuple):
    """One of these kinds:

    | kind | value | parts | named |
    |---|---|---|---|
    | literal, name | the value, the name | | |
    | unary, binary | the operator | the operands | |
    | member, index | a member's name | what is looked into, and an index | |
    | call | | the function and its arguments | the arguments with names |
    | function | the parameters' names | the body | the defaults |
    | record | | | the members |
    | list, range | | the elements; the first and last index and a function | |
    | if, new | a type's name | the condition and the branches; the record | |
    """

    kind: str
    place: Place
    value: Any = None
    parts: Sequence[Expression] = ()
    named: dict[str, Expression] = {}  # noqa: RUF012


def parse(text: Text, folders: Sequence[str] = ()) -> Expression:
    """A text that is one expression."""
    parser = _Parser(tokens_of(text, folders))
    expression = parser.expression()
    parser.expect("end")
    return expression


def parse_members(text: Text) -> dict[str, Expression]:
    """A text that is the inside of a record."""
    return _Parser(tokens_of(text)).members("end")


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._ahead, self._depth = tokens[::-1], 0

    def _sees(self, *kinds: str) -> bool:
        return self._ahead[-1].kind in kinds

    def _skip(self, kind: str) -> bool:
        return self._sees(kind) and bool(self._ahead.pop())

    def _unexpected(self, wanted: str) -> ConfigError:
        token = self._ahead[-1]
        return ConfigError(f"Expected {wanted}, found {token.text[:40]}.", token.place)

    def expect(self, kind: str) -> Token:
        if not self._sees(kind):
            raise self._unexpected({"name": "a name", "end": "the end"}.get(kind, kind))
        return self._ahead.pop()

    def _before(self, kind: str) -> Expression:
        expression = self.expression()
        self.expect(kind)
        return expression

    def expression(self, level: int = 0) -> Expression:
        """An operand, with the operators after it that bind at least so tightly."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ConfigError(f"Expressions are nested more than {MAX_NESTING} deep.", self._ahead[-1].place)
        left = self._operand()
        while _BINDING.get(self._ahead[-1].kind, -1) >= level:
            left = self._continued(left, self._ahead.pop())
        self._depth -= 1
        return left

    def _continued(self, left: Expression, operator: Token) -> Expression:
        mark, _, place = operator
        if mark == ".":
            name = self.expect("name")
            return Expression("member", name.place, name.text, [left])
        if mark == "[":
            return Expression("index", place, None, [left, self._before("]")])
        if mark in _PARTNERS:
            given, named = self._arguments(mark)
            return Expression("call", left.place, None, [left, *given], named)
        if mark == "=>":
            return Expression("function", place, self._names([left]), [self.expression()])
        right = self.expression(_BINDING[mark] + 1)
        if mark != ":":
            return Expression("binary", place, mark, [left, right])
        return Expression("list", left.place, None, [*(left.parts if left.kind == "list" else [left]), right])

    def _operand(self) -> Expression:
        if self._sees("end"):
            raise self._unexpected("a value")
        token = kind, text, place = self._ahead.pop()
        match kind:
            case "name":
                return Expression("name", place, text)
            case "number":
                return Expression("literal", place, float(text))
            case "string" | "true" | "false":
                return Expression("literal", place, text[1:-1] if kind == "string" else kind == "true")
            case "+" | "-" | "!":
                return Expression("unary", place, kind, [self.expression(_UNARY)])
            case "(":
                return self._before(")")
            case "{" | "[":
                return Expression("record", place, named=self.members(_PARTNERS[kind]))
            case "new":
                return Expression("new", place, self.expect("name").text, [self.expression(len(_LEVELS))])
            case "if":
                return Expression("if", place, None, [self._before("then"), self._before("else"), self.expression()])
            case "array":
                self.expect("[")
                bounds = self._before(".."), self._before("]")
                self.expect("(")
                return Expression("range", place, None, [*bounds, self._before(")")])
            case "[|":
                elements = [] if self._sees("|]") else [self.expression()]
                while self._skip(";"):
                    elements.append(self.expression())
                self.expect("|]")
                return Expression("list", place, None, elements)
        self._ahead.append(token)
        raise self._unexpected("a value")

    def _arguments(self, opening: str) -> tuple[list[Expression], dict[str, Expression]]:
        given, named = list[Expression](), dict[str, Expression]()
        while not self._skip(_PARTNERS[opening]):
            if (given or named) and not self._skip(","):
                raise self._unexpected(f"a comma or {_PARTNERS[opening]}")
            if self._sees("name") and self._ahead[-2].kind == "=":
                name, _ = self._ahead.pop(), self._ahead.pop()
                self._define(named, name, self.expression())
            else:
                given.append(self.expression())
        return given, named

    def members(self, closing: str) -> dict[str, Expression]:
        members: dict[str, Expression] = {}
        while not self._skip(closing):
            if not self._sees("name", ";"):
                raise self._unexpected(f"a member's name or {closing}")
            if (name := self._ahead.pop()).kind == "name":
                self._define(members, name, self._definition(name.place))
        return members

    def _definition(self, place: Place) -> Expression:
        if self._sees("(", "{"):
            names, defaults = self._arguments(self._ahead.pop().kind)
            self.expect("=")
            return Expression("function", place, self._names(names), [self.expression()], defaults)
        if self._skip("["):
            index, _ = self.expect("name"), self.expect(":")
            bounds, _ = (self._before(".."), self._before("]")), self.expect("=")
            return Expression(
                "range", place, None, [*bounds, Expression("function", place, [index.text], [self.expression()])]
            )
        self.expect("=")
        return self.expression()

    @staticmethod
    def _names(parameters: list[Expression]) -> list[str]:
        for parameter in parameters:
            if parameter.kind != "name":
                raise ConfigError("A function's parameter must be a name.", parameter.place)
        return [parameter.value for parameter in parameters]

    @staticmethod
    def _define(named: dict[str, Expression], name: Token, value: Expression) -> None:
        if name.text in named:
            raise ConfigError(f"{name.text} is given twice.", name.place)
        named[name.text] = value

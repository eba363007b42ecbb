"""Evaluating NDL. Statements run in order, but a name may be used before its statement. Case is ignored."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from recntk.brainscript.config import Config
from recntk.brainscript.networks.ndl.functions import FUNCTIONS, NAMES, WITHOUT_EFFECT
from recntk.brainscript.networks.ndl.parser import Statement, Term, parse
from recntk.brainscript.networks.nodes import GROUPS, MAX_NODES, Blueprint, Node, tag_of
from recntk.brainscript.networks.operations import hint
from recntk.brainscript.networks.signatures import described, flat
from recntk.brainscript.source import ConfigError, Place, suggestion

MAX_DEPTH = 100
"""How many calls and names may wait for each other."""
_GROUPS = {f"{word}nodes": tag_of(word) for word in (*GROUPS, "eval", "criteria")}
_TRUTH = {"true": True, "false": False}


@dataclass(eq=False)
class Symbol:
    """What a name stands for: a term in its scope, which once it is evaluated is `value`."""

    term: Term
    scope: Scope
    name: str = ""
    value: Any = None
    inner: Scope | None = None
    """If the term calls a macro, the scope of that call."""


@dataclass(eq=False)
class Scope:
    """The script, or one call of a macro. `prefix` begins the names of its nodes."""

    prefix: str = ""
    outer: Scope | None = None
    symbols: dict[str, Symbol] = field(default_factory=dict)

    def find(self, name: str) -> Symbol | None:
        """A name of this scope or of the script."""
        return self.symbols.get(name.lower()) or (self.outer.find(name) if self.outer else None)


class Evaluator:
    """One script's macros and names, and the nodes that it has made. `existing` finds a node of a model by name."""

    def __init__(self, existing: Callable[[str], Node | None] = lambda name: None) -> None:
        self.top, self.made, self._existing = Scope(), list[Node](), existing
        self.macros: dict[str, Statement] = {}
        self._depth = self._count = 0

    def declare(self, statements: Iterable[Statement], scope: Scope) -> dict[str, Symbol]:
        """Make statements known, and give those that are still to be evaluated."""
        symbols: dict[str, Symbol] = {}
        for statement in statements:
            key = statement.name.lower()
            if statement.head:
                self.macros[key] = statement
            elif key in symbols:
                raise ConfigError(f"{statement.name} is defined twice.", statement.place)
            elif not key and scope is self.top:
                raise ConfigError("A call needs a name and = before it, and a macro needs a body.", statement.place)
            else:
                if statement.value.kind == "word" and (called := symbols.get(statement.value.text.lower())):
                    called.name = statement.name  # Nodes go by the last name that is given to their call.
                symbols[key] = Symbol(statement.value, scope, statement.name)
        scope.symbols |= symbols
        return symbols

    def run(self, statements: Iterable[Statement]) -> None:
        """Evaluate statements at the top, with the groups that they name."""
        for key, symbol in self.declare(statements, self.top).items():
            if tag := _GROUPS.get(key):
                for node in flat(self.value(symbol)):
                    self._tag(node, tag, symbol.term.place)
            elif symbol.term.kind == "call":
                self.value(symbol)

    def _tag(self, node: Any, word: Any, place: Place) -> None:
        if not isinstance(node, Node):
            raise ConfigError(f"Only a node can be in a group, and this is {described(node)}.", place)
        try:
            node.tags += [] if str(word).lower() == "multiseq" else [tag_of(str(word))]
        except ValueError as error:
            raise ConfigError(f"{str(error).capitalize()}.", place) from None

    def value(self, symbol: Symbol) -> Any:
        """A symbol's value."""
        if symbol.value is None:
            self._depth += 1
            if self._depth > MAX_DEPTH:
                problem = f"This depends on itself without a delay, or calls go over {MAX_DEPTH} deep."
                raise ConfigError(problem, symbol.term.place)
            symbol.value = self._evaluated(symbol)
            self._depth -= 1
        return symbol.value

    def _evaluated(self, symbol: Symbol) -> Any:
        term, scope = symbol.term, symbol.scope
        if term.kind == "call":
            return self._call(symbol)
        if term.kind == "list":
            return [self.value(Symbol(part, scope)) for part in term.parts]
        if term.kind == "block":
            raise ConfigError("A block cannot be used as a value. Does `run` or `load` lack its name?", term.place)
        if term.kind == "word" and (found := self._looked_up(term.text, scope)) is not None:
            return found
        try:
            return float(term.text.lower().replace("1#inf", "inf"))
        except ValueError:
            return _TRUTH.get(term.text.lower(), term.text)

    def _looked_up(self, name: str, scope: Scope) -> Any:
        """A dotted name reaches into calls of macros."""
        first, *rest = name.split(".")
        symbol = scope.find(name) or scope.find(first)
        for part in rest if symbol and not scope.find(name) else ():
            symbol = symbol and self._inside(symbol).symbols.get(part.lower())
        return self.value(symbol) if symbol else self._existing(name)

    def _inside(self, symbol: Symbol) -> Scope:
        symbol = self._followed(symbol)
        if symbol.inner is None:
            self.value(symbol)
        return symbol.inner or Scope()

    def _followed(self, symbol: Symbol) -> Symbol:
        """The symbol that a chain of plain names ends in."""
        for _ in range(MAX_DEPTH):
            if symbol.term.kind != "word" or not (following := symbol.scope.find(symbol.term.text)):
                break
            symbol = following
        return symbol

    def word(self, term: Term, scope: Scope) -> str:
        """A term as text. A word stands for itself unless it is the name of another word."""
        end = self._followed(Symbol(term, scope)).term
        return end.text if end.kind in ("word", "quoted") else term.text

    def _argument(self, term: Term, kind: str, scope: Scope) -> Any:
        if kind == "Late":
            return functools.partial(self._argument, term, "Node", scope)
        if kind == "str":
            return self.word(term, scope)
        if isinstance(value := self.value(Symbol(term, scope)), str) and kind != "Any":
            known = [symbol.name for around in (scope, self.top) for symbol in around.symbols.values()]
            raise ConfigError(f"Nothing is called {value}.{suggestion(value, known)}", term.place)
        return value

    def _call(self, symbol: Symbol) -> Any:
        term, scope = symbol.term, symbol.scope
        self._count += 1
        if self._count > MAX_NODES:
            raise ConfigError(f"The script makes more than {MAX_NODES} calls.", term.place)
        name = scope.prefix + (symbol.name or f"unnamed{self._count}")
        options = {option.name.lower(): option for option in term.options}
        tag = options.pop("tag", None)
        if macro := self.macros.get(term.text.lower()):
            try:
                result = self._expanded(macro, symbol, name, options.values())
            except ConfigError as error:
                if (note := f"  in {term.text} at {term.place}") not in getattr(error, "__notes__", ()):
                    error.add_note(note)
                raise
        else:
            self.made.append(result := self._node(term, scope, options.values()))
            result.name, result.place = name, term.place
        if tag:
            self._tag(result, self.word(tag.value, scope), tag.place)
        return result

    def _expanded(self, macro: Statement, call: Symbol, name: str, options: Iterable[Statement]) -> Any:
        """A macro gives its member of its own name, or else its last."""
        assert macro.head is not None
        names, given = [part.text for part in macro.head.parts], call.term.parts
        if len(given) < len(names):
            problem = f"{macro.name} takes {len(names)} arguments ({', '.join(names)}), not {len(given)}."
            raise ConfigError(problem, call.term.place)
        inner = call.inner = Scope(f"{name}.", self.top)
        body = macro.value.options if macro.value.kind == "block" else [Statement("", macro.place, macro.value)]
        own = list(self.declare(body, inner).values())
        arguments = {option.name: Symbol(option.value, self.top) for option in macro.head.options}
        arguments |= {option.name: Symbol(option.value, call.scope) for option in options}
        arguments |= {key: Symbol(part, call.scope) for key, part in zip(names, given, strict=False)}
        inner.symbols = {key.lower(): symbol for key, symbol in arguments.items()} | inner.symbols
        if not own:
            raise ConfigError(f"The macro {macro.name} is empty.", macro.place)
        for symbol in own:
            self.value(symbol)
        return self.value(inner.symbols.get(macro.name.lower(), own[-1]))

    def _node(self, term: Term, scope: Scope, options: Iterable[Statement]) -> Node:
        if (signature := FUNCTIONS.get(term.text.lower())) is None:
            known = [*NAMES, *(macro.name for macro in self.macros.values())]
            raise ConfigError(f"No function or macro is called {term.text}.{hint(term.text, known)}", term.place)
        spelled, named = {key.lower(): key for key in signature.options}, {}
        for option in options:
            if key := spelled.get(option.name.lower()):
                named[key] = self._argument(option.value, signature.options[key], scope)
            elif option.name.lower() not in WITHOUT_EFFECT:
                near = suggestion(option.name, signature.options)
                warnings.warn(f"{option.place}: {option.name} has no effect on {term.text}.{near}", stacklevel=1)
        try:
            kinds = (kind for _, kind in signature.parameters(len(term.parts)))
            return signature([self._argument(*pair, scope) for pair in zip(term.parts, kinds, strict=True)], named)
        except (ValueError, OSError) as error:
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(f"{term.text}: {str(error).rstrip('.')}.", term.place) from None

    def complete(self, blueprint: Blueprint) -> None:
        """Move the nodes made so far into a blueprint. Their late inputs may make more."""
        while self.made:
            made, self.made = self.made, []
            blueprint.add(made)

    def read_macros(self, config: Config) -> None:
        """Take in the files that `ndlMacros` names."""
        for path in filter(None, config.string("ndlMacros", "").split("+")):
            self.declare(parse(config.read(path, config.text("ndlMacros").place())), self.top)


def chosen_blocks(statements: Sequence[Statement], names: Iterable[str], place: Place) -> list[Statement]:
    """The statements in the blocks of these names."""
    blocks = {each.name.lower(): each.value.options for each in statements if each.value.kind == "block"}
    for name in names:
        if name.lower() not in blocks:
            raise ConfigError(f"There is no block {name}.{suggestion(name, blocks)}", place)
    return [statement for name in names for statement in blocks[name.lower()]]


def build(config: Config) -> Blueprint:
    """The network that an `NDLNetworkBuilder` block describes."""
    evaluator, statements, place = Evaluator(), list[Statement](), config.source.place()
    evaluator.read_macros(config)
    config.accept("randomSeedOffset")
    if path := config.string("networkDescription", ""):
        statements = parse(config.read(path, place := config.text("networkDescription").place()))
    own = {each.name.lower(): each.value for each in statements if not each.head}
    names = []
    for key in ("load", "run"):
        if key in config or not (path or key == "load"):
            names += config.array(key, str)
        elif key in own:
            names += [name for term in own[key].parts or [own[key]] for name in term.text.split(":")]
    if not path:
        statements = [statement for name in names for statement in parse(config.text(name))]
    elif names:
        statements = chosen_blocks(statements, names, place)
    evaluator.run(statements)
    evaluator.complete(blueprint := Blueprint())
    return blueprint

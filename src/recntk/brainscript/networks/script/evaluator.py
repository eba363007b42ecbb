"""Evaluating BrainScript. Members, arguments and elements are lazy, and each is worked out once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from recntk.brainscript.networks.nodes import INPUTS, PARAMETER, Blueprint, Node
from recntk.brainscript.networks.operations import hint
from recntk.brainscript.networks.script import operators
from recntk.brainscript.networks.script.parser import Expression
from recntk.brainscript.networks.script.values import Array, Call, Function, Lazy, Record, Task, joined, wrapped
from recntk.brainscript.networks.signatures import described, integer
from recntk.brainscript.source import ConfigError, Place, suggestion

LIBRARY = "the library"
"""The file that places in the library have."""
MAX_DEPTH = 30_000
"""How many evaluations may wait for each other. ResNet-152 has under 10,000."""
MAX_STEPS = 1_000_000
"""How many evaluations one network may take, and how long an array may be."""
_CALLS_SHOWN = 8


class Evaluator:
    """The state of one evaluation. `make` gives the value of `new`, from a type's name and a record."""

    def __init__(self, make: Callable[[Evaluator, str, Record, Call], Task]) -> None:
        self._make, self._steps = make, 0
        self._calls: list[Expression] = []
        self.place: Place | None = None

    def run(self, task: Task) -> Any:
        """A task's result. An error gains the chain of calls that led to it."""
        stack, value = [task], None
        while stack:
            try:
                stack.append(stack[-1].send(value))
                value = None
                self._steps += 1
                if len(stack) > MAX_DEPTH or self._steps > MAX_STEPS:
                    limit = f"{MAX_DEPTH} deep" if len(stack) > MAX_DEPTH else f"beyond {MAX_STEPS} steps"
                    raise ConfigError(f"The evaluation goes {limit}. Does a recursion have no end?", self.place)
            except StopIteration as finished:
                value = finished.value
                stack.pop()
            except (ValueError, OSError, RecursionError) as error:
                raise self._explained(error) from None
        return value

    def _explained(self, error: Exception) -> ConfigError:
        shown = error if isinstance(error, ConfigError) else ConfigError(str(error), self.place)
        lines = list(dict.fromkeys(f"  in {_title(call)} at {call.place}" for call in self._calls[:-1000:-1]))
        for line in lines[:_CALLS_SHOWN] + ["  ..."] * (len(lines) > _CALLS_SHOWN):
            shown.add_note(line)
        self._calls.clear()
        return shown

    def _at(self, e: Expression, scope: Record) -> Place:
        """Note where the user wrote what is being done, for any error that follows."""
        self.place = place = scope.origin if scope.origin and e.place.file == LIBRARY else e.place
        return place

    def force(self, lazy: Lazy) -> Task:
        """A lazy value's value."""
        if lazy.task:
            if lazy.is_running:
                raise ValueError("This is defined by itself. Only the input of PastValue or FutureValue may be.")
            lazy.is_running = True
            lazy.value, lazy.task = (yield lazy.task()), None
        return lazy.value

    def listed(self, lazy: Lazy) -> Task:
        """The same, with an array as a flat list of values."""
        if not isinstance(value := (yield from self.force(lazy)), Array):
            return value
        found = []
        for element in value.elements:
            each = yield self.listed(element)
            found += each if isinstance(each, list) else [each]
            if len(found) > MAX_STEPS:
                raise ValueError(f"An array has more than {MAX_STEPS} elements.")
        return found

    def lazy(self, e: Expression, scope: Record, path: str) -> Lazy:
        """An expression's value, to be worked out when it is needed."""
        return Lazy(value=e.value) if e.kind == "literal" else Lazy(functools.partial(self.evaluate, e, scope, path))

    def record(self, members: dict[str, Expression], outer: Record | None, path: str) -> Record:
        """The record of these members."""
        record = Record({}, outer, outer.origin if outer else None)
        record.members = {name: self.lazy(member, record, joined(path, name)) for name, member in members.items()}
        return record

    def evaluate(self, e: Expression, scope: Record, path: str) -> Task:
        """An expression's value. A node that it makes is named `path`."""
        match e.kind:
            case "literal":
                return e.value
            case "name" | "member":
                owner = (yield self.evaluate(e.parts[0], scope, path)) if e.parts else scope
                self._at(e, scope)
                return (yield from self.force(_member(owner, e.value)))
            case "record":
                return self.record(e.named, scope, path)
            case "function":
                return self._function(e, scope, path)
            case "list":
                return Array([self.lazy(part, scope, f"{path}[{index}]") for index, part in enumerate(e.parts)])
            case "new":
                inner = "" if e.value == "ComputationNetwork" else path
                settings = _expect((yield self.evaluate(e.parts[0], scope, inner)), Record, "What follows new")
                return (yield self._make(self, e.value, settings, Call([], {}, path, self._at(e, scope))))
        return (yield from getattr(self, f"_{e.kind}")(e, scope, path))

    def _function(self, e: Expression, scope: Record, path: str) -> Function:
        defaults = {name: self.lazy(default, scope, joined(path, name)) for name, default in e.named.items()}

        def body(call: Call) -> Task:
            arguments = defaults | call.named | dict(zip(e.value, call.given, strict=True))
            origin = (scope.origin or call.origin) if e.place.file == LIBRARY else None
            return self.evaluate(e.parts[0], Record(arguments, scope, origin), call.path)

        return Function(e.value, body, list(defaults))

    def _call(self, e: Expression, scope: Record, path: str) -> Task:
        function = yield self.evaluate(e.parts[0], scope, path)
        origin, given = self._at(e, scope), e.parts[1:]
        names = _expect(function, Function, _title(e)).parameters
        if len(given) != len(names):
            raise ValueError(
                f"{_title(e)} takes {len(names)} arguments without a name ({', '.join(names)}), not {len(given)}."
            )
        for name in e.named.keys() - function.options:
            raise ValueError(f"{_title(e)} has no option {name}.{suggestion(name, function.options)}")
        arguments = [self.lazy(part, scope, joined(path, name)) for part, name in zip(given, names, strict=True)]
        named = {name: self.lazy(part, scope, joined(path, name)) for name, part in e.named.items()}
        if is_users := origin is e.place:
            self._calls.append(e)
        result = yield function.body(Call(arguments, named, path, origin))
        if is_users:
            self._calls.pop()
        return result

    def apply(self, function: Any, value: Any, path: str, origin: Place) -> Task:
        """What a function of one argument gives for a value."""
        if len(_expect(function, Function, "This").parameters) != 1:
            raise ValueError(f"A function of one argument is needed, not one of {len(function.parameters)}.")
        return function.body(Call([Lazy(value=value)], {}, path, origin))

    def _range(self, e: Expression, scope: Record, path: str) -> Task:
        values = []
        for part in e.parts:
            values.append((yield self.evaluate(part, scope, path)))
        origin, first, last = self._at(e, scope), _index(values[0]), _index(values[1])
        self._steps += max(last - first, 0)
        if self._steps > MAX_STEPS:
            raise ValueError(f"Arrays have more than {MAX_STEPS} elements in all.")
        element = functools.partial(self.apply, values[2])
        tasks = (functools.partial(element, float(i), f"{path}[{i}]", origin) for i in range(first, last + 1))
        return Array(list(map(Lazy, tasks)), first)

    def _index(self, e: Expression, scope: Record, path: str) -> Task:
        array = yield self.evaluate(e.parts[0], scope, joined(path, "_vector"))
        index = yield self.evaluate(e.parts[1], scope, joined(path, "_index"))
        self._at(e, scope)
        array = array if isinstance(array, Array) else wrapped([array])
        if not 0 <= (offset := _index(index) - array.first) < len(array.elements):
            raise ValueError(f"The index {index:g} is outside {array.first}..{array.first + len(array.elements) - 1}.")
        return (yield from self.force(array.elements[offset]))

    def _if(self, e: Expression, scope: Record, path: str) -> Task:
        condition = yield self.evaluate(e.parts[0], scope, joined(path, "if"))
        self._at(e, scope)
        if not isinstance(condition, Node):
            return (yield self.evaluate(e.parts[1 if _expect(condition, bool, "The condition") else 2], scope, path))
        chosen = yield self.evaluate(e.parts[1], scope, joined(path, "then"))
        other = yield self.evaluate(e.parts[2], scope, joined(path, "else"))
        origin = self._at(e, scope)
        return named(operators.make("If", condition, chosen, other), path, origin)

    def _unary(self, e: Expression, scope: Record, path: str) -> Task:
        value = yield self.evaluate(e.parts[0], scope, joined(path, "_not" if e.value == "!" else "_negate"))
        origin = self._at(e, scope)
        return named(operators.unary(e.value, value), path, origin)

    def _binary(self, e: Expression, scope: Record, path: str) -> Task:
        operands = joined(path, f"{operators.NAMES[e.value]}Args")
        left = yield self.evaluate(e.parts[0], scope, f"{operands}[0]")
        right = yield self.evaluate(e.parts[1], scope, f"{operands}[1]")
        origin = self._at(e, scope)
        if e.value == ">>" and isinstance(left, Function):

            def composed(call: Call) -> Task:
                inner = yield left.body(Call(call.given, call.named, joined(call.path, "arg"), call.origin))
                return (yield self.apply(right, inner, call.path, call.origin))

            return Function(left.parameters, composed, left.options)
        if e.value == "<<" and isinstance(left, Array):
            return Array(left.elements[max(_index(right), 0) :])
        return named(operators.binary(e.value, left, right), path, origin)


def named(value: Any, path: str, origin: Place) -> Any:
    """The value, which if it is a new node gets its name and place."""
    if isinstance(value, Node) and not value.name:
        value.name, value.place = path, origin
    return value


def _title(call: Expression) -> str:
    return call.parts[0].value if call.parts[0].kind in ("name", "member") else "the function"


def _expect(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{what} must be {getattr(kind, 'KIND', 'true or false')}, and is {described(value)}.")
    return value


def _index(value: Any) -> int:
    try:
        return integer(value)
    except ValueError as error:
        raise ValueError(f"An index {error}.") from None


def _member(owner: Any, name: str) -> Lazy:
    if isinstance(owner, Blueprint):
        spelled = (node for key, node in owner.nodes.items() if key.replace(".", "_") == name.lower())
        return Lazy(value=owner.nodes.get(name.lower()) or next(spelled, None) or owner.find(name))
    if isinstance(owner, Node):
        return Lazy(value=wrapped(_property(owner, name)))
    if (found := _expect(owner, Record, f"What stands before .{name}").find(name)) is None:
        raise ValueError(f"Nothing is called {name}.{hint(name, owner.visible())}")
    return found


def _property(node: Node, name: str) -> Any:
    if name in ("inputs", f"{node.op}Args"):
        return node.sources()
    if name in ("name", "operation"):
        return node.name if name == "name" else node.op
    if name not in ("dim", "dims"):
        raise ValueError(f"A node has the members name, operation, inputs, dim and dims, and no {name}.")
    shape = node.shape or (node.fields["shape"] if node.op in (PARAMETER, *INPUTS) or node.late else (0,))
    if 0 in shape:
        raise ValueError(f"The size of {node.name} is not known yet. Write Inferred, or the number.")
    return math.prod(shape) if name == "dim" else list(shape[::-1])

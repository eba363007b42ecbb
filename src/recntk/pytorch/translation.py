"""From a CNTK graph to the source of a module and the places of its weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cntk._graph.nodes import COMBINE, make_node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.variables import Stored, Variable
from cntk._lower.lowering import lower
from cntk._lower.program import Loop, Program, Slot
from recntk.pytorch.classes import classes_of
from recntk.pytorch.code import Routine, read_by, returning, scheduled
from recntk.pytorch.interface import Interface, call_of
from recntk.pytorch.names import cleaned, layer_names
from recntk.pytorch.program import plain
from recntk.pytorch.recurrent import translate_loop
from recntk.pytorch.rules import translate
from recntk.pytorch.scope import Facts, Scope, Steps, dtype_of
from recntk.pytorch.source import input_names, source_text
from recntk.pytorch.weights import Weight


class Inexpressible(ValueError):
    """A model has ops that cannot be written in PyTorch. The text lists them."""


@dataclass
class Translation:
    """A model as the text of a Python file, with its `state_dict`."""

    interface: Interface
    source: str
    weights: dict[str, Weight]
    names: dict[Variable, str]
    """What `forward` calls each argument."""
    notes: Sequence[str]
    """The lines of the model's docstring."""


def _has_time(program: Program) -> bool:
    """Whether any op looks along a sequence. If none does, a plain batch can be given in the place of sequences."""
    return any(
        step.op in (*DELAYS, "OptimizedRNNStack")
        or any(x.is_dynamic and not x.spec.is_sequence for x in (*step.inputs, *step.outputs))
        for step in program.instructions()
    )


def _take_inputs(scope: Scope, program: Program, interface: Interface) -> list[str]:
    """Define the arguments and their steps, and give the parameters of `forward`."""
    slots, labels = [program.arguments[argument] for argument in interface.arguments], interface.labels
    wishes = [cleaned(argument.name) or "labels" * (argument in labels) for argument in interface.arguments]
    symbols = [scope.symbol("x_lengths" if wish == "lengths" else wish) for wish in wishes]
    for argument, slot, symbol in zip(interface.arguments, slots, symbols, strict=True):
        scope.define(slot, f"{symbol}.to({dtype_of(slot)})" if argument.name in interface.integers else symbol)
    firsts: dict[object, Slot] = {}
    for slot in slots:
        if slot.layout and (slot.layout not in firsts or firsts[slot.layout].origin in labels):
            firsts[slot.layout] = slot
    if not firsts:
        return symbols
    lengths, has_time = scope.symbol("lengths"), _has_time(program)
    names = [f"{wishes[slots.index(slot)][:20] or 'x'}_lengths" for slot in firsts.values()]
    each = scope.unpack(f"{lengths} or {(None,) * len(firsts)}", names) if len(firsts) > 1 else [lengths]
    for slot, own in zip(firsts.values(), each, strict=True):
        cut = ":2" if has_time or slot.spec.is_sparse else f":{-slot.rank or ''}"
        scope.facts.layouts[slot.layout] = Steps(scope.let(f"{scope[slot]}.shape[{cut}]", "size"), own)
    return [*symbols, lengths]


def _routine(program: Program, interface: Interface, shared: Collection[Stored]) -> Routine:
    layers = layer_names(make_node(COMBINE, [*interface.outputs, *interface.predictions]))
    scope = Scope(Facts(program, layers, shared))
    inputs = _take_inputs(scope, program, interface)
    for step in program.steps:
        if isinstance(step, Loop):
            translate_loop(scope, step)
        else:
            translate(scope, step)
    if refused := Counter(scope.facts.refused):
        raise Inexpressible(", ".join(f"{op} ({count})" for op, count in sorted(refused.items())))
    results, count = [scope[slot] for slot in program.results], len(interface.outputs)
    for symbol, variable in zip(results, [*interface.outputs, *interface.predictions], strict=True):
        if len(results) > 1 and cleaned(variable.name):
            scope.facts.labels.setdefault(symbol, variable.name)
    ends = [returning(results[:count])]
    if labels := interface.labels:
        ends.insert(0, f"if {inputs[interface.arguments.index(labels[0])]} is None: {returning(results[count:])}")
    statements = scheduled(scope.statements, ends)
    members = {symbol: scope.members[symbol] for symbol in read_by(statements) if symbol in scope.members}
    return Routine(inputs, statements, members, scope.facts.labels)


def translated(interface: Interface) -> Translation:
    """The module for a graph. A weight that several different layers would own becomes a plain parameter."""
    results = [*interface.outputs, *interface.predictions]
    # An argument that a block takes and does not read needs a slot too.
    program = lower([*results, *interface.arguments])
    program, shared = plain(replace(program, results=program.results[: len(results)])), set[Stored]()
    while True:
        routine = _routine(program, interface, shared)
        owners = Counter(
            stored
            for member in routine.all_members()
            for stored in {piece.stored for weight in member.state.values() for piece in weight.pieces}
        )
        if not (contested := {stored for stored, count in owners.items() if count > 1}):
            break
        shared |= contested
    classes, weights = classes_of(routine)
    names = input_names(classes[-1])
    call = call_of(interface, routine.inputs, names)
    by_argument = dict(zip(interface.arguments, names, strict=False))
    return Translation(interface, source_text(classes, call), weights, by_argument, call.notes)

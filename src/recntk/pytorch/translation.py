"""From a CNTK graph to the source of a module and the places of its weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cntk._graph.nodes import COMBINE, make_node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.variables import Stored, Variable
from cntk._lower.lowering import arguments_of, lower
from cntk._lower.program import Loop, Program, Slot
from recntk.pytorch.classes import classes_of
from recntk.pytorch.code import Routine, read_by, returning, scheduled
from recntk.pytorch.names import cleaned, layer_names
from recntk.pytorch.program import plain
from recntk.pytorch.recurrent import translate_loop
from recntk.pytorch.rules import translate
from recntk.pytorch.scope import Facts, Scope, Steps, dtype_of
from recntk.pytorch.source import Call, input_names, source_text
from recntk.pytorch.weights import Weight


class Inexpressible(ValueError):
    """A model has ops that cannot be written in PyTorch. The text lists them."""


@dataclass
class Interface:
    """What a module takes and gives. Called without the labels, it gives the `predictions` and not the `outputs`."""

    arguments: Sequence[Variable]
    outputs: Sequence[Variable]
    predictions: Sequence[Variable] = ()
    integers: Collection[str] = ()
    """The names of the inputs that the source model declares as integers, and which may so come as such."""

    @property
    def labels(self) -> list[Variable]:
        """The arguments that only the losses and metrics read."""
        read = arguments_of(self.predictions) if self.predictions else self.arguments
        return [argument for argument in self.arguments if argument not in read]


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


def _described(variable: Variable) -> str:
    axes = ["batch", "time"][: len(variable.dynamic_axes)]
    return f"({', '.join([*axes, *(str(size) if size > 0 else 'any' for size in variable.shape)])})"


def _call(interface: Interface, symbols: Sequence[str], names: Sequence[str]) -> Call:
    arguments, labels = interface.arguments, interface.labels
    first_label = min(map(arguments.index, labels), default=len(arguments))
    parameters = [
        f"{x}: Tensor{' | None = None' * (at >= first_label)}" for at, x in enumerate(symbols[: len(arguments)])
    ]
    notes = [f"{name}: {_described(argument)}" for name, argument in zip(names, arguments, strict=False)]
    if axes := {argument.dynamic_axes for argument in arguments if argument.has_sequence_axis()}:
        parameters += ["*", f"{symbols[-1]}: {'Tensor' if len(axes) == 1 else 'tuple[Tensor, ...]'} | None = None"]
        notes.append(f"{names[-1]}: {'for each sequence axis ' * (len(axes) > 1)}(batch), if there is padding")
    features = [symbols[at] for at, argument in enumerate(arguments) if argument not in labels]
    opening = []
    if first_label < len(features):
        given = f"{', '.join(symbols[: len(features)])}, None"
        opening = [
            f"if {features[-1]} is None:  # The labels were left out.",
            f"    {', '.join(features)}, {symbols[first_label]} = {given}",
        ]
    kinds = {
        "Tensor" if len(side) == 1 else "tuple[Tensor, ...]"
        for side in (interface.outputs, interface.predictions)
        if side
    }
    answer = interface.predictions or interface.outputs
    gives = f"Gives {' and '.join(map(_described, answer))}" if len(answer) < 4 else f"Gives {len(answer)} tensors"
    summary = gives + (", and with labels its losses and metrics." if labels else ".")
    return Call(parameters, [summary, *notes], opening, " | ".join(sorted(kinds)))


def translated(interface: Interface) -> Translation:
    """The module for a graph. A weight that several different layers would own becomes a plain parameter."""
    program, shared = plain(lower([*interface.outputs, *interface.predictions])), set[Stored]()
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
    call = _call(interface, routine.inputs, names)
    by_argument = dict(zip(interface.arguments, names, strict=False))
    return Translation(interface, source_text(classes, call), weights, by_argument, call.notes)

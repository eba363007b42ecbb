"""What a module takes and gives, and how its `forward` says so."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cntk
from cntk._graph.variables import Variable


@dataclass
class Interface:
    """The ports of a graph. Called without the labels, its module gives the `predictions` and not the `outputs`."""

    arguments: Sequence[Variable]
    outputs: Sequence[Variable]
    predictions: Sequence[Variable] = ()
    integers: Collection[str] = ()
    """The names of the inputs that the source model declares as integers, and which may so come as such."""

    @property
    def labels(self) -> list[Variable]:
        """The arguments that only the losses and metrics read."""
        read = cntk.combine(list(self.predictions)).arguments if self.predictions else self.arguments
        return [argument for argument in self.arguments if argument not in read]


class Call(NamedTuple):
    """How `Model` is called: its docstring, and the parameters, first lines and result type of `forward`."""

    parameters: Sequence[str]
    notes: Sequence[str]
    opening: Sequence[str]
    result: str


def _described(variable: Variable) -> str:
    axes = ["batch", "time"][: len(variable.dynamic_axes)]
    return f"({', '.join([*axes, *(str(size) if size > 0 else 'any' for size in variable.shape)])})"


def call_of(interface: Interface, symbols: Sequence[str], names: Sequence[str]) -> Call:
    """`symbols` and `names` are those of the arguments and then of any lengths."""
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

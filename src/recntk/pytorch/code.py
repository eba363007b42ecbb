"""Python code before it has names. `_v1` stands for a value that is set once, and `_m2` for an attribute.

No text from a model file is ever part of a statement. Its names wait in labels, until `names` makes identifiers.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recntk.pytorch.weights import Weight

SYMBOL = re.compile(r"\b_[vm]\d+\b")


class Statement(NamedTuple):
    """An expression with the symbols that it is assigned to, or without any a whole statement."""

    targets: tuple[str, ...]
    text: str

    @property
    def reads(self) -> list[str]:
        """The symbols in the text, each as often as it occurs."""
        return SYMBOL.findall(self.text)


@dataclass(eq=False)
class Member:
    """An attribute: a layer, a parameter, a buffer, or an instance of a generated class."""

    kind: str
    """What it is called if it has no label."""
    form: str
    """The code that makes it, with `{}` for the arguments."""
    sizes: dict[str, Any] = field(default_factory=dict)
    """The positional arguments, by their names."""
    options: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Weight] = field(default_factory=dict)
    """Its `state_dict`. A parameter or buffer has itself under an empty name."""
    label: str = ""
    body: Routine | None = None

    @classmethod
    def tensor(cls, weight: Weight, is_parameter: bool = False, label: str = "") -> Member:
        """A parameter or buffer of the module itself."""
        kind, name = ("weight", "Parameter") if is_parameter else ("constant", "Buffer")
        sizes = {f"size{at or ''}": size for at, size in enumerate(weight.shape or [()])}
        options = {"dtype": f"torch.{np.dtype(weight.dtype).name}"}
        return cls(kind, f"nn.{name}(torch.zeros({{}}))", sizes, options, {"": weight}, label)

    @property
    def is_minor(self) -> bool:
        """Whether it is no layer in its own right, and so goes with the one before it."""
        return self.kind in ("bn", "norm", "dropout", "weight", "constant")


@dataclass(eq=False)
class Routine:
    """A module's `forward`, whose last statement returns, and the attributes that it owns."""

    inputs: list[str]
    statements: list[Statement]
    members: dict[str, Member]
    labels: dict[str, str] = field(default_factory=dict)
    """The names that some values should have."""

    def all_members(self) -> list[Member]:
        """The attributes, and those of its cells."""
        own = list(self.members.values())
        return own + [inner for member in own if member.body for inner in member.body.all_members()]


def literal(number: Any) -> str:
    """A number as code, with as many digits as its type needs."""
    value = float(str(number)) if isinstance(number, np.float32) and abs(number) < 1e38 else float(number)
    if not math.isfinite(value):
        return f"({'-' * (value < 0)}torch.{abs(value)})"
    return f"({int(value) if value.is_integer() and abs(value) < 1e9 else value})"


def returning(results: Iterable[str]) -> str:
    """The statement that returns one value, or a tuple of several."""
    return f"return {', '.join(results)}"


def scheduled(statements: Sequence[Statement], ends: Sequence[str]) -> list[Statement]:
    """The `ends`, each after the statements that it needs. A long branch comes first, and the rest just in time."""
    makers = {target: statement for statement in statements for target in statement.targets}
    depths: dict[str, int] = {}
    for statement in statements:
        depths |= dict.fromkeys(statement.targets, 1 + max((depths.get(x, 0) for x in statement.reads), default=0))
    order: dict[Statement, None] = {}
    path = [Statement((), text) for text in reversed(ends)]
    while path:
        waiting = [symbol for symbol in path[-1].reads if symbol in makers and makers[symbol] not in order]
        if waiting:
            path.append(makers[max(waiting, key=depths.__getitem__)])
        else:
            order[path.pop()] = None
    return list(order)


def read_by(statements: Iterable[Statement]) -> list[str]:
    """The symbols that some statements read and do not set, in the order of their first use."""
    statements = list(statements)
    defined = {target for statement in statements for target in statement.targets}
    return [*dict.fromkeys(x for statement in statements for x in statement.reads if x not in defined)]

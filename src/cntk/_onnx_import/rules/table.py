"""The table of rules, and what a rule is told about its node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from cntk._onnx.graphs import axis_of
from cntk._onnx_import.sizes import Dim, DynamicAxisError, Size
from cntk._onnx_import.tensors import Tensor

if TYPE_CHECKING:
    from cntk._onnx_import.importer import Scope


@dataclass
class OnnxNode:
    """One node: its attributes as Python values, its inputs with None for those left out, and its surroundings."""

    op: str
    attrs: dict[str, Any]
    inputs: list[Any]
    wanted: list[bool]
    """For each output, whether anything reads it."""
    opset: int
    scope: Scope

    def given(self, index: int) -> Tensor | None:
        """An optional input."""
        return self.inputs[index] if index < len(self.inputs) else None

    def wants(self, index: int) -> bool:
        """Whether anything reads an optional output."""
        return any(self.wanted[index : index + 1])

    def sizes(self, index: int, key: str = "") -> list[Dim] | None:
        """Integers or sizes from a constant input, or from the attribute that older opsets have in its place."""
        x = self.given(index)
        if x is None:
            return None if key not in self.attrs else [int(n) for n in _listed(self.attrs[key])]
        return [n if isinstance(n, Size) else int(n) for n in x.array.flat]

    def ints(self, index: int, key: str = "", default: Sequence[int] = ()) -> list[int]:
        """Like `sizes`, where they must be numbers."""
        sizes = self.sizes(index, key)
        if sizes is not None and any(isinstance(size, Size) for size in sizes):
            raise DynamicAxisError(f"it needs fixed numbers, and got {sizes}")
        return list(default) if sizes is None else [size for size in sizes if isinstance(size, int)]

    def number(self, index: int, key: str, default: float) -> float:
        """A number from a constant input, or from the attribute that older opsets have in its place."""
        x = self.given(index)
        return self.attrs.get(key, default) if x is None else float(x.array.item())

    def axis(self, default: int = 0, rank: int | None = None) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        return axis_of(self.attrs.get("axis", default), self.inputs[0].rank if rank is None else rank)

    def choice(self, key: str, *allowed: Any) -> Any:
        """An attribute that must have one of these values, of which the first is its default."""
        value = self.attrs.get(key, allowed[0])
        if value not in allowed:
            raise ValueError(f"{key}={value!r} is not supported, only {', '.join(map(repr, allowed))}")
        return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


Rule = Callable[..., Tensor | Sequence[Tensor | None]]
"""Takes the `OnnxNode` and then its inputs, and gives the outputs."""
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[R], R]:
    """Make the decorated function the rule for these ops."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register

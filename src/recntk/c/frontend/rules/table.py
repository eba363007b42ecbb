"""The table of rules, and a node as rules see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from recntk.c.ir import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    """Register a function as the rule for some ops."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


@dataclass
class Node:
    """An ONNX node with the facts about its surroundings that rules need."""

    op: str
    attributes: dict[str, Any]
    output_count: int
    opset: int
    integral: bool
    """Whether the first input holds integers. At run time they are floats like everything else."""
    run_graph: Callable[[onnx.GraphProto, Sequence[Tensor]], list[Tensor]]
    """Compile a subgraph in place, given its inputs."""
    streams: Callable[[int], bool]
    """Given the length of the node's sequence, tell whether it runs a frame at a time."""

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        return self.attributes.get(name, default)

    def integers(self, name: str, given: Tensor | None) -> list[int] | None:
        """A list that older opsets hold in an attribute and newer ones in an input."""
        return self.get(name) if given is None else [int(item) for item in known(given, name).ravel()]


def known(value: Tensor, role: str) -> np.ndarray:
    """Insist that an input is a constant."""
    if not isinstance(value, np.ndarray):
        raise ValueError(f"its {role} must be constant, but the model computes this from its inputs")
    return value

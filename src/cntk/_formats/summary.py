"""A model as a table of layers, worked out from its types alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk._base.axes import Axis
from cntk._base.dictionary import Float32
from cntk._base.shapes import Shape, is_concrete
from cntk._formats.assembly import Foreign
from cntk._graph.blocks import Block
from cntk._graph.nodes import COMBINE, CUSTOM_ATTRIBUTES, Node
from cntk._graph.primitives.recurrence import weight_shapes
from cntk._graph.search import all_nodes, inlined
from cntk._graph.variables import Parameter
from cntk._graph.walk import nodes_of


@dataclass(frozen=True)
class Layer:
    """One op or block. Counts are for one sample, or for one step of a sequence."""

    name: str
    uid: str
    op: str
    shape: Shape
    parameters: int
    """The learnable numbers that no earlier layer has."""
    multiply_adds: int | None
    """Those of matrix products, convolutions and recurrent stacks; None where they depend on a free size."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """The op's settings, ready for JSON."""


def _product(node: Node) -> int:
    """A sparse operand is taken to be one-hot."""
    weight, x = node.inputs
    inner = weight.shape[-1:] if node.primitive.name == "TransposeTimes" else weight.shape[: -node.attrs["outputRank"]]
    return math.prod(node.outputs[0].shape) * (1 if inlined(x).is_sparse else math.prod(inner))


def _convolution(node: Node) -> int:
    weight, x = node.inputs
    windows = x.shape if node.attrs["transpose"] else node.outputs[0].shape
    return math.prod(windows) * math.prod(weight.shape[-len(x.shape) :])


def _recurrent_stack(node: Node) -> int:
    shapes = weight_shapes(node.attrs, math.prod(node.inputs[0].shape))
    return sum(math.prod(shape) for shape in shapes if len(shape) == 2)


_COSTS: dict[str, Callable[[Node], int]] = {
    "Times": _product,
    "TransposeTimes": _product,
    "Convolution": _convolution,
    "OptimizedRNNStack": _recurrent_stack,
}


def multiply_adds(node: Node) -> int | None:
    """The cost of one node, with all that is inside it if it is a block."""
    costly = [
        part for part in (all_nodes(node.body) if isinstance(node, Block) else [node]) if part.primitive.name in _COSTS
    ]
    if not all(is_concrete(variable.shape) for part in costly for variable in (*part.inputs, *part.outputs)):
        return None
    return sum(_COSTS[part.primitive.name](part) for part in costly)


def _plain(value: Any) -> Any:
    if isinstance(value, Axis):
        return -1 - value.static_axis_index() if value.is_static_axis else value.name
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Float32):
        return float(str(np.float32(value)))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else f"array of shape {np.shape(value)}"


def attributes_of(node: Node) -> dict[str, Any]:
    """A node's settings, with axes in Python's order. A block also has those of its one op with settings."""
    inner = [part for part in all_nodes(node.body) if part.attrs] if isinstance(node, Block) else []
    inner = [part for part in inner if part.primitive.name != "Reshape"]
    attrs = {**(inner[0].attrs if len(inner) == 1 else {}), **({} if isinstance(node, Foreign) else node.attrs)}
    attrs |= {key: attrs[key][::-1] for key in ("autoPadding", "sharing") if isinstance(attrs.get(key), list)}
    return {key: _plain(attrs[key]) for key in sorted(attrs) if key != CUSTOM_ATTRIBUTES}


def layers_of(root: Node) -> list[Layer]:
    """The layers below `root`, each after those that it reads."""
    layers: list[Layer] = []
    counted: set[Parameter] = set()
    for node in nodes_of(root):
        if node.primitive is not COMBINE:
            own = {operand for operand in node.inputs if isinstance(operand, Parameter)} - counted
            counted |= own
            size = sum(math.prod(parameter.shape) for parameter in own if is_concrete(parameter.shape))
            facts = node.outputs[0].shape, size, multiply_adds(node), attributes_of(node)
            layers.append(Layer(node.name, node.uid, node.op_name, *facts))
    return layers

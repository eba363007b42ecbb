"""The backend for whatever `cntk.load_model` opens."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import cntk
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._graph.nodes import CUSTOM_ATTRIBUTES, Node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.search import all_nodes, search_order
from cntk._graph.transforms import inputs_for_placeholders
from cntk._graph.variables import Variable
from recntk.predicting.backend import Port
from recntk.predicting.choosing import predictions


class GraphBackend:
    """Runs a CNTK graph. One that treats every step of a sequence alone is offered as a model of single samples."""

    def __init__(self, path: Path, node: str | None, fed: Collection[str]) -> None:
        model = cntk.load_model(path)
        self.metadata = dict(model._node.attrs.get(CUSTOM_ATTRIBUTES, {}))
        self.notes: list[str] = []
        if any(open_end.shape == UNKNOWN_SHAPE for open_end in model.placeholders):
            raise ValueError(f"{path} was saved before it had an input, so the shape of its data is not known.")
        if model.placeholders:
            model.replace_placeholders(inputs_for_placeholders(model._node))
        choices = predictions(model._node, fed) if node is None else [_named(model._node, node, path)]
        if not choices or not choices[0].dynamic_axes:
            raise ValueError(f"{node or path} gives no result for each sample; choose a layer with --node.")
        self._function = cntk.combine(choices[:1])
        self._arguments, output = self._function.arguments, choices[0]
        if static := [argument for argument in self._arguments if not argument.dynamic_axes]:
            raise ValueError(
                f"The input {_title(static[0])!r} of {path} has no batch axis; run this model from Python."
            )
        if node is None and list(model.outputs) != [output]:
            self.notes.append(f"computing {_title(output)!r}; choose another layer with --node")
        steps = reads_across_steps(self._function._node, [*self._arguments, output])
        self.inputs = [_port(argument, steps) for argument in self._arguments]
        self.output = _port(output, steps)

    def run(self, items: Sequence[Sequence[Any]]) -> Sequence[np.ndarray]:
        """The output for each item of a batch."""
        feed = zip(self._arguments, self.inputs, items, strict=True)
        results = self._function.eval({argument: _batch(argument, port, given) for argument, port, given in feed})
        arrays = [result.toarray() if scipy.sparse.issparse(result) else np.asarray(result) for result in results]
        if self.output.is_sequence:
            return arrays
        return [array.reshape(array.shape[array.ndim - len(self.output.shape) :]) for array in arrays]


def _title(variable: Variable) -> str:
    return variable.name or (variable._node or variable).uid


def _named(root: Node, name: str, path: Path) -> Variable:
    found = [item for item in search_order(root) if isinstance(item, Node) and name in (item.name, item.uid)]
    outputs = list(dict.fromkeys(item.outputs[0] for item in found))
    if len(outputs) != 1:
        raise ValueError(f"{path} has {len(outputs)} layers called {name!r}; `recntk inspect` lists names and uids.")
    return outputs[0]


def reads_across_steps(root: Node, ends: list[Variable]) -> bool:
    """Whether a graph does more with a sequence than treat each step alone. `ends` are its inputs and outputs."""
    across = (*DELAYS, "OptimizedRNNStack", "UnpackSequenceOp", "ToSequenceOp", "Where")
    nodes = all_nodes(root)
    axes = {variable.dynamic_axes for variable in (*ends, *(node.outputs[0] for node in nodes))}
    return len(axes - {()}) > 1 or any(node.primitive.name in across for node in nodes)


def _port(variable: Variable, steps: bool) -> Port:
    return Port(_title(variable), variable.shape, steps and variable.has_sequence_axis(), variable.is_sparse)


def _batch(argument: Variable, port: Port, items: Sequence[Any]) -> Any:
    is_sparse = all(map(scipy.sparse.issparse, items))
    shape = (-1, *port.shape) if port.is_sequence else port.shape
    dense = (item.toarray().reshape(shape) if scipy.sparse.issparse(item) else item for item in items)
    parts = [item.astype(argument.dtype) for item in (items if is_sparse else dense)]
    if argument.has_sequence_axis():
        return parts if port.is_sequence or is_sparse else [part[np.newaxis] for part in parts]
    return scipy.sparse.vstack(parts, "csr") if is_sparse else np.stack(parts)

"""From expressions to a GraphProto: ordering and naming the nodes, and merging those that are the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cntk._formats.uids import Uids
from cntk._onnx_export.tensors import Body, Call, Tensor, ordered_calls

_AXES_AS_INPUT_SINCE = 18
_SMALL = 64
"""Constants of up to this many elements are merged if they are equal."""


def element_type(dtype: Any) -> int:
    """ONNX's code for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    """Writes the nodes of one model. The weights are collected in `arrays`, since they may go to other files."""

    def __init__(self, opset: int, given: Mapping[Tensor, str]) -> None:
        self.opset, self.names, self._taken = opset, dict(given), Uids()
        self.arrays: dict[str, np.ndarray] = {}
        self.fixed: list[str] = []
        """The weights that are not learnable."""
        self._literals: list[onnx.NodeProto] = []
        self._twins: dict[Any, list[str]] = {}
        for name in given.values():
            self._taken.fresh(name)

    def nodes(self, results: Sequence[Tensor]) -> list[onnx.NodeProto]:
        """The nodes of the main graph."""
        written = self._write(ordered_calls(results))
        return [*self._literals, *written]

    def _name(self, x: Tensor) -> str:
        if x not in self.names:
            assert x.value is not None, "a tensor is read before it is computed"
            is_small = not x.stored and x.value.size <= _SMALL
            key = (x.dtype, x.value.shape, x.value.tobytes()) if is_small else x
            if key not in self._twins:
                self._twins[key] = [self._add_constant(x, x.value)]
            self.names[x] = self._twins[key][0]
        return self.names[x]

    def _add_constant(self, x: Tensor, value: np.ndarray) -> str:
        name = self._taken.fresh(x.label or "constant")
        if x.stored or value.dtype.kind != "f":
            self.arrays[name] = value
            self.fixed += [name] * (x.stored and not x.learnable)
        else:
            self._literals.append(helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(value)))
        return name

    def _write(self, calls: Sequence[Call]) -> list[onnx.NodeProto]:
        nodes = []
        for node in calls:
            inputs, attrs, first = list(node.inputs), dict(node.attrs), node.outputs[0]
            if node.op.startswith("Reduce") and node.op != "ReduceSum" and self.opset < _AXES_AS_INPUT_SINCE:
                attrs["axes"] = inputs.pop().value.tolist()  # type: ignore[union-attr]
            while inputs and inputs[-1] is None:
                inputs.pop()
            reads = [self._name(x) if x else "" for x in inputs]
            key = (node.op, *reads, repr(attrs)) if "body" not in attrs else node
            if key in self._twins and not any(x.pinned or x in self.names for x in node.outputs):
                self.names.update(zip(node.outputs, self._twins[key], strict=True))
                continue
            title = self._taken.fresh(first.label or node.op.lower())
            for index, x in enumerate(node.outputs):
                self.names.setdefault(x, self._taken.fresh(f"{title}_{index}") if index else title)
            self._twins[key] = [self.names[x] for x in node.outputs]
            given = {name: _ATTRIBUTES.get(name, lambda _, same: same)(self, value) for name, value in attrs.items()}
            nodes.append(helper.make_node(node.op, reads, self._twins[key], title, **given))
        return nodes

    def _body(self, body: Body) -> onnx.GraphProto:
        def described(x: Tensor) -> onnx.ValueInfoProto:
            shape = None if x.dims is None else [n if isinstance(n, int) else None for n in x.dims]
            return helper.make_tensor_value_info(self.names[x], element_type(x.dtype), shape)

        for x in (*body.inputs, *body.outputs):
            self.names[x] = self._taken.fresh(x.label or "step")
        nodes = self._write(body.calls)
        return helper.make_graph(nodes, "step", list(map(described, body.inputs)), list(map(described, body.outputs)))


_ATTRIBUTES: dict[str, Callable[[Writer, Any], Any]] = {
    "body": Writer._body,
    "to": lambda writer, dtype: element_type(dtype),
    "dtype": lambda writer, dtype: element_type(dtype),
}

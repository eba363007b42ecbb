"""A model that is a CNTK graph."""

# ruff: noqa: D102 (`Model` describes the methods)
from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import cntk
from cntk._base.axes import UNKNOWN_AXES
from cntk._base.extras import require
from cntk._formats import assembly
from cntk._formats.models import read_model, write_model
from cntk._formats.summary import Layer, layers_of
from cntk._graph.blocks import Block
from cntk._graph.carried import carried
from cntk._graph.nodes import COMBINE, CUSTOM_ATTRIBUTES, Node, make_node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.search import all_nodes, inlined
from cntk._graph.transforms import clone, inputs_for_placeholders, replace_placeholders
from cntk._graph.variables import Stored, Variable
from cntk._graph.walk import leaves_of, nodes_of
from cntk._lower.lowering import lower
from recntk.models.criteria import predictions
from recntk.models.model import Batch, Model
from recntk.spec import ModelSpec, Port

if TYPE_CHECKING:
    import onnx

    from cntk._onnx_export.model import Exported

_ACROSS_STEPS = (*DELAYS, "OptimizedRNNStack", "UnpackSequenceOp", "ToSequenceOp", "Where")


class GraphModel(Model[Variable]):
    """A CNTK graph. One that treats every step of a sequence alone is run as a model of single samples."""

    def __init__(self, loaded: assembly.Model, title: str, files: Sequence[Path] = (), is_cut: bool = False) -> None:
        self._loaded, self.files, self._is_cut = loaded, files, is_cut
        self.title, self.format, self.version = title, loaded.format, loaded.version
        custom = loaded.root.attrs.get(CUSTOM_ATTRIBUTES, {})
        self.metadata = {key: value for key, value in custom.items() if isinstance(value, str)} | carried(loaded.root)

    @classmethod
    def read(cls, path: Path) -> GraphModel:
        """The model in a file. One with user functions can be described, and cut before them."""
        return cls(read_model(path, assembly.LoadOptions(keeps_foreign=True)), str(path), [path])

    def _refuse_foreign(self) -> None:
        for node in all_nodes(self._loaded.root):
            if isinstance(node, assembly.Foreign):
                before = ", ".join(repr(x.name or x._node.uid) for x in node.inputs if x._node)
                raise ValueError(
                    f"The layer {node.name or node.uid!r} of {self.title} is a {node.op_name}, whose code is not in "
                    f"the file. Choose an earlier layer with --node{f', such as {before}' * bool(before)}, "
                    "or load the model in Python after importing that code."
                )

    @classmethod
    def of(cls, function: cntk.Function, title: str = "the model") -> GraphModel:
        """The model of a function, which is left as it is."""
        return cls(assembly.Model((function.clone("share") if function.placeholders else function)._node), title)

    @functools.cached_property
    def _root(self) -> Node:
        """The graph, whose open placeholders now become inputs."""
        try:
            inputs = inputs_for_placeholders(self._loaded.root)
        except ValueError:
            raise ValueError(
                f"{self.title} was saved before it had an input, so the shape of its data is not known."
            ) from None
        if inputs:
            replace_placeholders(self._loaded.root, inputs)
        return self._loaded.root

    def _arguments(self) -> list[Variable]:
        return [leaf for leaf in leaves_of(self._loaded.root, True) if not isinstance(leaf, Stored)]

    def ports(self) -> tuple[list[Port], list[Port]]:
        return [*map(_port, self._arguments())], [*map(_port, self._loaded.root.outputs)]

    @functools.cached_property
    def spec(self) -> ModelSpec:
        nodes, sides = all_nodes(self._root), self.ports()
        variables = (*self._arguments(), *self._root.outputs, *(node.outputs[0] for node in nodes))
        has_steps = len({variable.dynamic_axes for variable in variables} - {()}) > 1
        if has_steps or any(node.primitive.name in _ACROSS_STEPS for node in nodes):
            return ModelSpec(*sides, self.metadata)
        inputs, outputs = (
            [dataclasses.replace(port, dynamic_axes=("batch",)) if port.is_sequence else port for port in side]
            for side in sides
        )
        return ModelSpec(inputs, outputs, self.metadata)

    def layers(self) -> list[Layer]:
        return layers_of(self._loaded.root)

    def ops(self) -> list[str]:
        """The primitives, also those inside blocks, each after those that it reads."""
        return [node.primitive.name for node in _primitives(self._loaded.root)]

    def index_counts(self) -> list[int | None]:
        """For each input, how many indices it chooses from, if the model takes it for some."""
        return list(map(index_counts(self._function.outputs).get, self._arguments()))

    def keeps_steps(self) -> bool:
        """Whether the first output has a step for each of an input's."""
        return self._root.outputs[0].dynamic_axes in [argument.dynamic_axes for argument in self._arguments()]

    def _names(self) -> Iterator[Iterable[tuple[str, Variable]]]:
        yield ((name, output) for output in self._root.outputs for name in (output.name, output.uid))
        for nodes in nodes_of(self._root), all_nodes(self._root):
            # A block, and the op that gives its result, may have the same name and are then one layer.
            outermost: dict[tuple[str, Variable], Variable] = {}
            for node in nodes:
                named = [(node.name, node.outputs[0]), (node.uid, node.outputs[0]), *((x.uid, x) for x in node.outputs)]
                for name, output in named if node.primitive is not COMBINE else ():
                    outermost[name, inlined(output)] = output
            yield ((name, output) for (name, _), output in outermost.items())

    def predictions(self, fed: Collection[str] = ()) -> list[Variable]:
        return predictions(self._root, fed)

    def _without_criteria(self) -> GraphModel:
        return self.cut(found) if (found := self.predictions()) else self

    def cut(self, results: Sequence[Variable]) -> GraphModel:
        blocks = (node for node in all_nodes(self._root) if isinstance(node, Block))
        around = {inner: block for block in blocks for inner in nodes_of(block.body)}
        outputs = []
        for result in results:
            block = around.get(result._node) if result._node else None
            while block is not None:
                result = clone(make_node(COMBINE, [result]), "share", dict(block.bindings), follow=False).outputs[0]
                block = around.get(block)
            outputs.append(result)
        root = make_node(COMBINE, outputs, {CUSTOM_ATTRIBUTES: dict(self.metadata)} if self.metadata else None)
        part = dataclasses.replace(self._loaded, root=root, name="", uid=None)
        return GraphModel(part, self.title, self.files, is_cut=True)

    @functools.cached_property
    def _function(self) -> cntk.Function:
        return self.as_function()

    def run(self, batch: Batch) -> Batch:
        function, outputs = self._function, self._root.outputs
        if len(batch[0]) > 1 and not all(port.dynamic_axes for port in (*self.spec.inputs, *self.spec.outputs)):
            rows = (self.run([[item] for item in row]) for row in zip(*batch, strict=True))
            return [[item for (item,) in items] for items in zip(*rows, strict=True)]
        given = zip(function.arguments, self.spec.inputs, batch, strict=True)
        _, results = function.forward({x: _packed(x, port, items) for x, port, items in given}, list(outputs))
        return [_unpacked(port, results[x]) for x, port in zip(outputs, self.spec.outputs, strict=True)]

    def export(self, **options: Any) -> Exported:
        """The model in ONNX with its weights apart. The options are `opset`, `lengths` and `sparse_as_indices`."""
        require("onnx", "onnx", "Converting a model to ONNX")
        from cntk._onnx_export.model import UnsupportedOps, export
        from cntk._onnx_export.options import Options

        self._refuse_foreign()
        root = self._root
        try:
            return export(root, Options(**options))
        except (ValueError, RuntimeError) as error:
            hint = " If only a loss or metric needs them, choose the rest with --node or --drop-criteria."
            is_choice = isinstance(error, UnsupportedOps) and not self._is_cut
            raise ValueError(f"Cannot convert '{self.title}'. {error}{hint * is_choice}") from error

    def as_onnx(self) -> onnx.ModelProto:
        return self.export().whole()

    def as_function(self, shapes: Mapping[str, Sequence[int]] | None = None) -> cntk.Function:
        if shapes:
            raise ValueError(f"{self.title} is a CNTK graph, whose inputs keep their shapes.")
        self._refuse_foreign()
        return cntk.Function._composite(self._loaded.root, self._loaded.name, self._loaded.uid)

    def carry(self, metadata: Mapping[str, str]) -> None:
        """Change the graph so that it has this metadata too."""
        if metadata:
            self._loaded.root.attrs.setdefault(CUSTOM_ATTRIBUTES, {}).update(metadata)
            self.metadata = {**self.metadata, **metadata}
            vars(self).pop("spec", None)

    def save(self, path: Path) -> None:
        """Write the model as a CNTK v2 file."""
        self._refuse_foreign()
        write_model(path, self._loaded)


def index_counts(outputs: Sequence[Variable]) -> dict[Variable | None, int]:
    """For inputs that are taken as indices, how many there are to choose from."""
    found: dict[Variable | None, int] = {}
    for step in lower(list(outputs)).instructions():
        if step.op in ("OneHotOp", "Gather"):
            count = max(step.attrs["numClass"] if step.op == "OneHotOp" else step.inputs[1].shape[0], 1)
            found[step.inputs[0].origin] = min(count, found.get(step.inputs[0].origin, count))
    return found


def _primitives(root: Node) -> Iterator[Node]:
    for node in nodes_of(root):
        yield from _primitives(node.body) if isinstance(node, Block) else [node] * (node.primitive is not COMBINE)


def _port(variable: Variable) -> Port:
    axes = variable.dynamic_axes
    kinds = None if axes == UNKNOWN_AXES else tuple("sequence" if axis.is_ordered else "batch" for axis in axes)
    dtype = np.dtype(variable.dtype).name if variable.dtype else None
    return Port(variable.name, variable.shape, dtype, kinds, variable.is_sparse, (variable._node or variable).uid)


def _packed(argument: Variable, port: Port, items: Sequence[Any]) -> Any:
    is_sparse = all(hasattr(item, "toarray") for item in items)
    shape = (-1, *port.shape) if port.is_sequence else port.shape
    dense = (item.toarray().reshape(shape) if hasattr(item, "toarray") else item for item in items)
    parts = [item.astype(argument.dtype) for item in (items if is_sparse else dense)]
    if not port.dynamic_axes:
        return parts[0]
    if argument.has_sequence_axis():
        return parts if port.is_sequence or is_sparse else [part[np.newaxis] for part in parts]
    if not is_sparse:
        return np.stack(parts)
    import scipy.sparse

    return scipy.sparse.vstack(parts, "csr")


def _unpacked(port: Port, results: Iterable[Any]) -> list[np.ndarray]:
    results = results if port.dynamic_axes else [results]
    arrays = [result.toarray() if hasattr(result, "toarray") else np.asarray(result) for result in results]
    return arrays if port.is_sequence else [x.reshape(x.shape[x.ndim - len(port.shape) :]) for x in arrays]

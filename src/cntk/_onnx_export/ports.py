"""A model's inputs and outputs: their names, their shapes, and the way between them and the rows that rules use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from cntk._formats.assembly import Uids
from cntk._graph.blocks import Block
from cntk._graph.variables import Variable, source_of
from cntk._lower.program import LayoutSlot, Slot
from cntk._onnx.arrays import (
    assume,
    cut,
    dim,
    dims_of,
    reduce,
    vector,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx.schemas import Size
from cntk._onnx_export.options import Options
from cntk._onnx_export.rules.indexing import one_hot
from cntk._onnx_export.scope import Extent, Scope, dtype_of

_BLOCKS_THAT_ARE_OPS = {
    "And", "Ceil", "DepthToSpace", "ELU", "ElementDivide", "ElementMax", "ElementMin", "Embedding", "Flatten",
    "GatherOp", "GlobalAveragePooling", "GlobalMaxPooling", "HardSigmoid", "ImageScaler", "LayerNormalization",
    "LeakyReLU", "LocalResponseNormalization", "LogSoftmax", "Mean", "MeanVarianceNormalization", "Not", "Or", "PReLU",
    "ReduceElements", "ReduceL1", "ReduceL2", "ReduceSumSquare", "SELU", "Sequence::BroadcastAs", "Sequence::Gather",
    "Sequence::ReduceElements", "Sequence::Softmax", "Softmax", "Softplus", "Softsign", "SpaceToDepth", "Sum",
    "Unsqueeze", "Xor",
}  # fmt: skip
"""CNTK 2.7 names an output after one of these. It opens any other block, and takes the name from inside."""


def nested_outputs(variable: Variable) -> list[Variable]:
    """A variable, and what it is in each block that it comes out of."""
    found = [variable]
    while isinstance(block := found[-1]._node, Block):
        found.append(source_of(block.body.outputs[block.outputs.index(found[-1])]))
    return found


def _classic_name(output: Variable) -> str:
    chain = nested_outputs(output)
    named = next(v for v in chain if not isinstance(v._node, Block) or v._node.op_name in _BLOCKS_THAT_ARE_OPS)
    suffix = "_Output_0" if named._node and named._node.op_name == "LayerNormalization" else "_Output"
    return named.name + suffix if named.name else named.uid


@dataclass
class VariablePort:
    """An input or output of the ONNX model, and the variable that it stands for."""

    name: str
    variable: Variable
    axes: list[str]
    """What ONNX calls each of the leading axes that are dynamic in CNTK."""
    holds: str = "values"
    """Or "indices" of a sparse input, or the "lengths" of the variable's sequences."""
    lengths: str | None = None
    """The port with the lengths of these sequences, if they may differ."""


@dataclass
class Ports:
    """Makes the ports of one model."""

    scope: Scope
    options: Options
    inputs: list[VariablePort] = field(default_factory=list)
    outputs: list[VariablePort] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)
    """The value of each port, by its name."""
    _names: Uids = field(default_factory=Uids)
    _taken_sizes: Uids = field(default_factory=Uids)
    _batch: Size | None = None
    _given: dict[LayoutSlot | None, tuple[Size, VariablePort | None]] = field(default_factory=dict)
    """For the layouts of arguments, the size of the time axis as it was given, and the input with the lengths."""

    def _free(self, wish: str) -> str:
        return self._taken_sizes.fresh("Sequence" if self.options.classic else wish)

    def describe(self, graph: onnx.GraphProto) -> None:
        """Say in the finished graph what the leading axes mean, and name the free sizes that the model decides."""
        names: dict[Size, str] = {}
        for port, info in zip([*self.inputs, *self.outputs], [*graph.input, *graph.output], strict=True):
            axes = info.type.tensor_type.shape.dim
            for at, (axis, size) in enumerate(zip(axes, self.values[port.name].shape, strict=True)):
                if at < len(port.axes):
                    axis.denotation = port.axes[at]
                if axis.WhichOneof("value") is None:
                    axis.dim_param = names[size] = names.get(size) or self._free(f"{port.name}_{at}")

    def add_inputs(self, arguments: dict[Variable, Slot]) -> None:
        """Make an input for each argument, and after them those for the lengths."""
        names = [self._names.fresh(variable.name or variable.uid) for variable in arguments]
        self.inputs = [self._input(name, *pair) for name, pair in zip(names, arguments.items(), strict=True)]
        self.inputs += [lengths for _, lengths in self._given.values() if lengths]

    def _input(self, name: str, variable: Variable, slot: Slot) -> VariablePort:
        scope, axes = self.scope, _meanings(slot)
        as_indices = self.options.sparse_as_indices and variable.is_sparse
        if as_indices and (not slot.shape or slot.shape[-1] < 0):
            raise ValueError(f"{variable} has no known number of classes, so it cannot be taken as indices.")
        if axes and self._batch is None:
            self._batch = 1 if self.options.classic else self._free("batch")
        lead = [self._batch] if axes and self._batch else []
        if slot.layout is not None:
            lead.insert(0, self._given[slot.layout][0] if slot.layout in self._given else self._free("time"))
        shape = slot.shape[: slot.rank - as_indices]
        sample = [n if n >= 0 else self._free(f"{name}_{at}") for at, n in enumerate(shape, len(axes))]
        x = self.values[name] = scope.graph.value(name, np.int64 if as_indices else dtype_of(slot), [*lead, *sample])
        port = VariablePort(name, variable, axes, "indices" if as_indices else "values")
        if slot.layout is not None:
            if slot.layout not in self._given:
                self._add_layout(slot.layout, port, x)
            lengths, steps = self._given[slot.layout][1], scope.layouts[slot.layout]
            if lengths is not None:
                port.lengths, x = lengths.name, assume(cut(x, 0, 0, steps.time), [steps.time, *dims_of(x)[1:]])
            x = scope.as_rows(steps.masked(x, 0) if as_indices else x, steps, dims_of(x)[2:])
        if as_indices:
            scope.hot[slot] = x, None
            x = one_hot(x, slot.shape[-1], x.rank, dtype_of(slot))
        scope.define(slot, x)
        return port

    def _add_layout(self, layout: LayoutSlot, first: VariablePort, x: Value) -> None:
        graph, lengths = x.graph, None
        steps = Extent(graph, dim(x, 0), dim(x, 1))
        if self.options.lengths:
            lengths = VariablePort(self._names.fresh(f"{first.name}_lengths"), first.variable, [_BATCH], "lengths")
            steps.lengths = self.values[lengths.name] = graph.value(lengths.name, np.int64, x.shape[1:2])
            steps.time = graph.as_dim(reduce("Max", steps.lengths, [0], keep=True))
        self._given[layout], self.scope.layouts[layout] = (x.shape[0], lengths), steps

    def add_outputs(self, variables: Sequence[Variable], slots: Sequence[Slot]) -> None:
        """Make an output for each result, and after them the lengths of sequences that the model itself decides."""
        wishes = [_classic_name(v) if self.options.classic else v.name or v.uid for v in variables]
        extra: dict[Extent, VariablePort] = {}
        for name, variable, slot in zip(list(map(self._names.fresh, wishes)), variables, slots, strict=True):
            port = VariablePort(name, variable, _meanings(slot))
            self.values[name] = self._padded(slot) if slot.layout else self.scope[slot]
            if slot.layout in self._given:
                port.lengths = given.name if (given := self._given[slot.layout][1]) else None
            elif slot.layout and (lengths := (steps := self.scope.steps(slot)).lengths):
                if steps not in extra:
                    extra[steps] = VariablePort(self._names.fresh(f"{name}_lengths"), variable, [_BATCH], "lengths")
                    self.values[extra[steps].name] = assume(lengths, [steps.batch])
                port.lengths = extra[steps].name
            self.outputs.append(port)
        self.outputs += extra.values()

    def _padded(self, slot: Slot) -> Value:
        """A sequence with zeros for padding, over as many steps as its inputs were given with."""
        x, steps = self.scope.over_time(slot, 0), self.scope.steps(slot)
        given, lengths = self._given.get(slot.layout, (0, None))
        if lengths is None:
            return assume(x, [steps.time, steps.batch, *[None] * slot.rank])
        missing = apply("Sub", x.graph.dim(given), steps.time)
        widths = vector(x.graph, [*[0] * (slot.rank + 2), missing, *[0] * (slot.rank + 1)])
        return apply("Pad", x, widths, shape=[given, *x.shape[1:]])


_BATCH, _TIME = "DATA_BATCH", "DATA_TIME"


def _meanings(slot: Slot) -> list[str]:
    return [_TIME, _BATCH][2 - len(slot.spec.axes) :]

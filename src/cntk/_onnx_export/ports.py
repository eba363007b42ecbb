"""A model's inputs and outputs: their names, their shapes, and the way between them and the rows that rules use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper

from cntk._formats.uids import Uids
from cntk._graph.blocks import Block
from cntk._graph.variables import Variable, source_of
from cntk._lower.program import LayoutSlot, Slot
from cntk._onnx_export.options import Options
from cntk._onnx_export.rules.shaping import one_hot
from cntk._onnx_export.scope import Scope, Steps, dtype_of
from cntk._onnx_export.tensors import Dim, Tensor, cut, op, reduce, select, size, unsqueeze, vector
from cntk._onnx_export.writing import element_type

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
class Port:
    """An input or output of the ONNX model, and the variable that it stands for."""

    name: str
    variable: Variable
    tensor: Tensor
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
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    _names: Uids = field(default_factory=Uids)
    _dim_names: dict[Dim, str] = field(default_factory=dict)
    _taken_dims: Uids = field(default_factory=Uids)
    _batch: Dim | None = None
    _given: dict[LayoutSlot | None, tuple[Dim, Port | None]] = field(default_factory=dict)
    """For the layouts of arguments, the size of the time axis as it was given, and the input with the lengths."""

    def _free(self, dim: Dim, wish: str) -> Dim:
        if isinstance(dim, Tensor) and dim not in self._dim_names:
            self._dim_names[dim] = self._taken_dims.fresh("Sequence" if self.options.classic else wish)
        return dim

    def described(self, port: Port) -> onnx.ValueInfoProto:
        """The name and type of a port."""
        dims = port.tensor.dims or []
        shape = [n if isinstance(n, int) else self._dim_names[n] for n in dims]
        meanings = [*port.axes, *[""] * (len(dims) - len(port.axes))]
        return helper.make_tensor_value_info(port.name, element_type(port.tensor.dtype), shape, "", meanings)

    def add_inputs(self, arguments: dict[Variable, Slot]) -> None:
        """Make an input for each argument, and after them those for the lengths."""
        names = [self._names.fresh(variable.name or variable.uid) for variable in arguments]
        self.inputs = [self._input(name, *pair) for name, pair in zip(names, arguments.items(), strict=True)]
        self.inputs += [lengths for _, lengths in self._given.values() if lengths]

    def _input(self, name: str, variable: Variable, slot: Slot) -> Port:
        scope, axes = self.scope, _meanings(slot)
        as_indices = self.options.sparse_as_indices and variable.is_sparse
        if as_indices and (not slot.shape or slot.shape[-1] < 0):
            raise ValueError(f"{variable} has no known number of classes, so it cannot be taken as indices.")
        x = Tensor(np.int64 if as_indices else dtype_of(slot))
        shape = slot.shape[: slot.rank - as_indices]
        if axes and self._batch is None:
            self._batch = 1 if self.options.classic else self._free(size(x, len(axes) - 1), "batch")
        lead: list[Dim] = [self._batch] if axes and self._batch else []
        port, rows = Port(name, variable, x, axes, "indices" if as_indices else "values"), x
        if slot.layout is not None:
            if slot.layout not in self._given:
                self._add_layout(slot.layout, port, lead[0])
            (time, lengths), steps = self._given[slot.layout], scope.layouts[slot.layout]
            lead.insert(0, time)
            port.lengths = lengths.name if lengths else None
        sample = [n if n >= 0 else self._free(size(x, at), f"{name}_{at}") for at, n in enumerate(shape, len(axes))]
        x.dims = [*lead, *sample]
        if slot.layout is not None:
            rows = x if steps.mask is None else cut(x, 0, 0, steps.time)
            rows = select(unsqueeze(steps.mask, 2, len(sample)), rows, 0) if as_indices and steps.mask else rows
            rows = scope.as_rows(rows, steps, sample)
        if as_indices:
            scope.hot[slot], rank = (rows, None), len(sample) + slot.is_dynamic
            rows = one_hot(rows, rank, slot.shape[-1], rank, dtype_of(slot))
        scope.define(slot, rows, self._batch)
        return port

    def _add_layout(self, layout: LayoutSlot, first: Port, batch: Dim) -> None:
        time, lengths = self._free(size(first.tensor, 0), "time"), None
        steps = Steps(time, batch)
        if self.options.lengths:
            given = Tensor(np.int64, dims=[batch])
            lengths = Port(self._names.fresh(f"{first.name}_lengths"), first.variable, given, [_BATCH], "lengths")
            steps = Steps(reduce("Max", given, [0], keep=True), batch, given)
        self._given[layout], self.scope.layouts[layout] = (time, lengths), steps

    def add_outputs(self, variables: Sequence[Variable], slots: Sequence[Slot]) -> None:
        """Make an output for each result, and after them the lengths of sequences that the model itself decides."""
        wishes = [_classic_name(v) if self.options.classic else v.name or v.uid for v in variables]
        extra: dict[Steps, Port] = {}
        for name, variable, slot in zip(list(map(self._names.fresh, wishes)), variables, slots, strict=True):
            port = self._output(
                name, variable, self._padded(slot) if slot.layout else self.scope[slot], _meanings(slot)
            )
            if slot.layout in self._given:
                port.lengths = given.name if (given := self._given[slot.layout][1]) else None
            elif slot.layout and (lengths := (steps := self.scope.steps(slot)).lengths):
                if steps not in extra:
                    lengths.dims = [steps.batch]
                    extra[steps] = self._output(self._names.fresh(f"{name}_lengths"), variable, lengths, [_BATCH])
                    extra[steps].holds = "lengths"
                port.lengths = extra[steps].name
            self.outputs.append(port)
        self.outputs += extra.values()

    def _padded(self, slot: Slot) -> Tensor:
        """A sequence with zeros for padding, over as many steps as its inputs were given with."""
        x, steps = self.scope.over_time(slot, 0), self.scope.steps(slot)
        time, lengths = self._given.get(slot.layout, (steps.time, None))
        if lengths is not None:
            x = op("Pad", x, vector([*[0] * (slot.rank + 2), time - steps.time, *[0] * (slot.rank + 1)]))
            x.dims = [time, steps.batch, *self.scope.sizes(slot)]
        return x

    def _output(self, name: str, variable: Variable, x: Tensor, axes: list[str]) -> Port:
        dims = x.dims or []
        if x.call is None or any(x is port.tensor for port in self.outputs):
            x = op("Identity", x)
        x.dims = [self._free(n, f"{name}_{axis}") for axis, n in enumerate(dims)]
        return Port(name, variable, x, axes)


_BATCH, _TIME = "DATA_BATCH", "DATA_TIME"


def _meanings(slot: Slot) -> list[str]:
    return [_TIME, _BATCH][2 - len(slot.spec.axes) :]

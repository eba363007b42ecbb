"""From an ONNX file to a model: trying each plan for which axes of its inputs are batch and sequence."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from cntk import ops
from cntk._base.axes import BATCH, SEQUENCE, Axis
from cntk._base.source import MAX_RANK
from cntk._formats.assembly import LoadOptions, Model
from cntk._function.function import Function
from cntk._graph.carried import CARRIED_KEYS
from cntk._graph.variables import Variable
from cntk._onnx.files import folder_of, parse
from cntk._onnx.graphs import all_nodes, metadata_of, opset_of
from cntk._onnx.ports import Port, Sizes, input_ports
from cntk._onnx.upgrade import upgraded
from cntk._onnx_import.importer import Attempt, Scope, unsupported_ops
from cntk._onnx_import.shape_ops import squeeze, unsqueeze
from cntk._onnx_import.sizes import (
    Dim,
    DynamicAxisError,
    Size,
    Symbol,
    as_shape,
    dynamic_symbols,
    is_batch,
    is_time,
    static_dims,
)
from cntk._onnx_import.tensors import Tensor, as_integer, storage_type
from cntk._values.arrays import NDArrayView

_LOOPS = ("LSTM", "GRU", "RNN", "Scan", "Loop")
_MOVES = ("Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze")
_INDEX_PLACES = {("Gather", 1), ("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1), ("Shape", 0), ("Size", 0)}
_SHORT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BOOL)


@dataclass(frozen=True)
class Input(Port):
    """An input whose number of axes is known."""

    sizes: Sizes

    def is_open(self, *axes: int) -> bool:
        """Whether all these axes exist and have an unknown size."""
        return all(axis < len(self.sizes) and isinstance(self.sizes[axis], str) for axis in axes)


def _needing_all_digits(graph: onnx.GraphProto) -> set[str]:
    """The tensors that serve as more than indices, lengths and masks, for which float32 is enough."""
    needing = {output.name for output in graph.output}
    moved_from = collections.defaultdict(list)
    for node in all_nodes(graph.node):
        needing.update(output.name for attribute in node.attribute for output in attribute.g.output)
        is_short = node.op_type == "Cast" and any(a.name == "to" and a.i in _SHORT_TYPES for a in node.attribute)
        for place, name in enumerate(node.input):
            if node.op_type in _MOVES and not place and node.output:
                moved_from[node.output[0]].append(name)
            elif not is_short and (node.op_type, place) not in _INDEX_PLACES:
                needing.add(name)
    waiting = list(needing)
    while waiting:
        sources = moved_from.pop(waiting.pop(), [])
        needing.update(sources)
        waiting += sources
    return needing


def importable_ports(graph: onnx.GraphProto) -> list[Input]:
    """The inputs that need data, which must be able to become variables. A size called "?" has no name."""
    ports, shapes = [], {info.name: info.type.tensor_type.shape.dim for info in graph.input}
    for port in input_ports(graph):
        if port.sizes is None:
            raise ValueError(f"the input {port.name!r} is not a tensor with a known number of axes")
        dims = shapes[port.name]
        if len(dims) > MAX_RANK or any(dim.HasField("dim_value") and not dim.dim_value for dim in dims):
            raise ValueError(f"the input {port.name!r} is empty, or has more than {MAX_RANK} axes")
        sizes = tuple(size.strip("?") if isinstance(size, str) else size for size in port.sizes)
        ports.append(Input(port.name, port.element_type, sizes, port.roles, port.dynamic_axes))
    return ports


Places = tuple[int | None, int | None]
"""Where an input has its batch axis and its sequence axis."""
Plan = tuple[Places, ...]


class OneByOne(Plan):
    """A plan in which the graph does not see the batch axis: it takes each sample as a batch of one."""


def _batch_place(port: Input, names: set[int | str]) -> int | None:
    return next((axis for axis, size in enumerate(port.sizes) if size in names), None)


def _sequence_plans(ports: Sequence[Input], batch: int) -> Iterator[Plan]:
    """For inputs whose first two axes are unknown: as sequences, and then with a free static axis for time."""
    names = {port.sizes[batch] for port in ports if port.is_open(0, 1)} - {""}
    for time in (1 - batch, None):
        yield tuple((batch, time) if port.is_open(0, 1) else (_batch_place(port, names), None) for port in ports)


def plans(model: onnx.ModelProto, ports: Sequence[Input], widen: bool) -> list[Plan]:
    """The ways to give the inputs dynamic axes, the most useful first. The last gives them none.

    With `widen`, a first axis of size 1 may become the batch axis too.
    """
    found: list[Plan] = []
    pairs = [port.roles[:2] for port in ports if port.is_open(0, 1)]
    has_loop = any(node.op_type in _LOOPS for node in all_nodes(model.graph.node))
    if any(second == "batch" and first != "batch" for first, second in pairs):
        found += _sequence_plans(ports, 1)
    elif pairs and has_loop:
        found += [*_sequence_plans(ports, 0), *_sequence_plans(ports, 1)]
    is_time = [port.is_open(0) and port.roles[0] == "sequence" for port in ports]
    marks = {dim.denotation for info in model.graph.input for dim in info.type.tensor_type.shape.dim}
    if all(is_time) and not pairs and marks & {"DATA_TIME", "DATA_BATCH"} == {"DATA_TIME"}:
        found.append(((None, 0),) * len(ports))  # The graph takes one sequence at a time.
    if any(port.is_open(0) for port in ports) and not any(is_time):
        found.append(tuple((0 if port.is_open(0) else None, None) for port in ports))
    elif widen and not any(is_time):
        ones = tuple((0 if port.sizes[:1] == (1,) and port.sizes[1:] else None, None) for port in ports)
        found += [ones, OneByOne(ones)] if any(place is not None for place, _ in ones) else []
    return [*found, ((None, None),) * len(ports)]


def make_inputs(graph: onnx.GraphProto, ports: Sequence[Input], plan: Plan) -> dict[str, Tensor]:
    """The input variables, as tensors by name."""
    is_one = any(place is not None and not port.is_open(place) for port, (place, _) in zip(ports, plan, strict=True))
    batch, inputs = Symbol("batch", BATCH, is_one), {}
    needing = _needing_all_digits(graph)
    times: dict[int | str, Symbol] = {}
    free: dict[str, Symbol] = {}
    for port, (batch_place, time_place) in zip(ports, plan, strict=True):
        dims: list[Dim] = []
        axes = [] if batch_place is None and time_place is None else [BATCH]
        for place, size in enumerate(port.sizes):
            if place == batch_place:
                dims.append(Size([batch]))
            elif place == time_place:
                axis = Axis(f"{size}Axis") if times else SEQUENCE
                dims.append(Size([times.setdefault(size, Symbol(str(size) or "time", axis))]))
                axes.append(times[size].axis or axis)
            elif isinstance(size, str):
                dims.append(Size([free.setdefault(size, Symbol(size)) if size else Symbol("?")]))
            else:
                dims.append(size)
        is_index = port.dtype.kind in "iu" and port.name not in needing
        storage = np.float32 if is_index else storage_type(port.dtype)
        variable = Variable(as_shape(static_dims(dims)), storage, dynamic_axes=axes, name=port.name)
        for place, dim in enumerate(dims):
            if isinstance(dim, Size) and dim.symbols[0].source is None:
                dim.symbols[0].source = (variable, len(static_dims(dims[:place])))
        x = Tensor(tuple(dims), port.dtype, variable, name=port.name)
        if isinstance(plan, OneByOne) and batch_place is not None:
            x = unsqueeze(x.holding(variable, dims[1:]), 0)
        if port.dtype.kind in "iu" and port.dtype.itemsize == 8 and storage is np.float64:
            x = as_integer(x, port.dtype, f"input {port.name!r}")
        x.name, inputs[port.name] = port.name, x
    return inputs


_OWN_PRODUCERS = ("cntk", "recntk")


def _output(attempt: Attempt, x: Tensor, name: str, plan: Plan) -> Variable:
    for axis, dim in enumerate(x.dims):
        symbols = dynamic_symbols(dim)
        is_moved = any(symbol.declared_one for symbol in symbols) and any(size != 1 for size in x.dims[:axis])
        if is_moved or (symbols and not is_batch(dim) and not is_time(dim)):
            raise DynamicAxisError(f"the output {name!r} has shape {list(x.dims)}")
    variable = x.spread()
    if variable.dynamic_axes and isinstance(plan, OneByOne) and x.dims[:1] == (1,):
        variable = squeeze(x, 0).variable
    elif variable.dynamic_axes and not any(map(is_batch, x.dims)) and (None, 0) not in plan:
        raise DynamicAxisError(f"the output {name!r} differs between samples, but has no batch axis")
    return (
        variable if variable.name == name and variable.is_output else attempt.label(x.holding(variable), name).variable
    )


def _import_with(model: onnx.ModelProto, folder: Path | None, ports: list[Input], plan: Plan) -> Function:
    attempt = Attempt(model, folder, folds=bool(ports))
    results = Scope(attempt, opset_of(model)).run(model.graph, make_inputs(model.graph, ports, plan))
    outputs = [_output(attempt, x, info.name, plan) for x, info in zip(results, model.graph.output, strict=True)]
    node = outputs[0]._node
    return Function._composite(node) if node is not None and node.outputs == outputs else ops.combine(outputs)


def import_model(model: onnx.ModelProto, folder: Path | None = None, widen: bool | None = None) -> Function:
    """The model as a CNTK graph. `folder` holds its external data.

    `widen` says whether a first axis of size 1 becomes the batch axis. By default it does, except in what
    `Function.save` wrote, which comes back with the static axes that CNTK 2.7 gives it.
    """
    model = upgraded(model)
    if missing := unsupported_ops(model):
        listed = ", ".join(f"{op} ({count})" for op, count in sorted(missing.items()))
        raise ValueError(f"it has ONNX ops that cannot be imported: {listed}")
    ports = importable_ports(model.graph)
    widen = model.producer_name.lower() not in _OWN_PRODUCERS if widen is None else widen
    errors = []
    for plan in plans(model, ports, widen):
        try:
            function = _import_with(model, folder, ports, plan)
        except ValueError as error:
            errors.append(error)
            continue
        for key, value in metadata_of(model).items():
            if key in CARRIED_KEYS:
                function.root_function.custom_attributes[key] = value
        return function
    # A fault that no choice of axes would mend says more than one that is due to the choice.
    raise next((error for error in reversed(errors) if not isinstance(error, DynamicAxisError)), errors[0])


def read_file(file: BinaryIO, options: LoadOptions) -> Model:
    """The model in an ONNX file."""
    model = parse(file)
    function = import_model(model, folder_of(file))
    if options.device is not None:
        for leaf in (*function.parameters, *function.constants):
            leaf._view = NDArrayView.wrap(leaf.value, options.device)
    return Model(function._node, format="onnx", version=opset_of(model))

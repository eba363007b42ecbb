"""From an ONNX file to a model: trying each plan for the inputs, and finishing the outputs."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import onnx

from cntk import ops
from cntk._formats.assembly import LoadOptions, Model
from cntk._function.function import Function
from cntk._graph.variables import Variable
from cntk._onnx.files import folder_of, parse
from cntk._onnx.graphs import metadata_of, opset_of
from cntk._onnx_import.importer import Attempt, Scope, unsupported_ops
from cntk._onnx_import.input_axes import Input, OneByOne, Plan, importable_ports, make_inputs, plans
from cntk._onnx_import.shape_ops import squeeze
from cntk._onnx_import.sizes import DynamicAxisError, dynamic_symbols, is_batch, is_time
from cntk._onnx_import.tensors import Tensor
from cntk._values.arrays import NDArrayView

_CARRIED = ("recntk.labels", "recntk.preprocessing")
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
    elif variable.dynamic_axes and not any(map(is_batch, x.dims)):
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
            if key in _CARRIED:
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

"""Gives a model's free axes their sizes, finds which of them is time, and imports the model for one frame."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from cntk._onnx.ports import Port, input_ports
from recntk.c.frontend.frames import PROBE_LENGTH, check_frames
from recntk.c.frontend.importer import ELEMENT_LIMIT, Importer, live_nodes, unsupported_ops
from recntk.c.ir import Argument, Program, Shape

Declared = tuple[int | None, ...]


def _declared(port: Port) -> Declared | None:
    if port.element_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise ValueError(f"input {port.name!r} is not a tensor of numbers")
    return None if port.sizes is None else tuple(size if isinstance(size, int) else None for size in port.sizes)


def _text(declared: Declared | None) -> str:
    return "no shape" if declared is None else f"shape ({', '.join(str(size or '?') for size in declared)})"


def _bind(name: str, declared: Declared | None, given: Sequence[int] | None) -> Declared:
    """Apply the user's sizes to the last axes. At most two axes, time and batch, stay free, and they come first."""
    shape = declared or ()
    if given is not None:
        leading = shape[: max(len(shape) - len(given), 0)]
        shape = (*leading, *given)
        fits = declared is None or (
            len(shape) == len(declared) and all(old in (None, new) for old, new in zip(declared, shape, strict=True))
        )
        if not fits or min(given, default=1) < 1:
            raise ValueError(f"input {name!r} has {_text(declared)}, which cannot end in {tuple(given)}")
    # In (?, ?, H, W) the second axis is taken for the batch; in (?, C, ?, ?) the last two have no default.
    if (declared is None and given is None) or None in shape[2:]:
        raise ValueError(f"input {name!r} has {_text(declared)}; give its sizes with --input-shape, such as 3,224,224")
    if math.prod(size or 1 for size in shape) > ELEMENT_LIMIT:
        raise ValueError(f"input {name!r} has {_text(shape)}, which is more than {ELEMENT_LIMIT} elements")
    return shape


def _sized(shapes: Mapping[str, Declared], time_axes: Mapping[str, int]) -> dict[str, Shape]:
    return {
        name: tuple(size or (PROBE_LENGTH if time_axes.get(name) == axis else 1) for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }


def _free_axes(shape: Declared) -> Shape:
    return tuple(axis for axis, size in enumerate(shape) if size is None)


def _with_time_axis(port: Argument, longer: Argument) -> Argument:
    """Mark the axis along which an output grew with the sequence."""
    grown = (axis for axis, sizes in enumerate(zip(port.shape, longer.shape, strict=False)) if sizes[0] != sizes[1])
    return replace(port, time_axis=next(grown, None))


def _time_candidates(shapes: Mapping[str, Declared]) -> list[dict[str, int]]:
    """The ways in which the inputs could hold time: on axis 0 or on axis 1."""
    free = {name: _free_axes(shape) for name, shape in shapes.items()}
    most = max(map(len, free.values()))
    timed = {name: axes for name, axes in free.items() if len(axes) == most}
    candidates = [{name: axis for name, axes in timed.items() if axis in axes} for axis in range(2)]
    return [candidate for candidate in candidates if candidate]


def _may_be_time(ports: Sequence[Port], candidate: Mapping[str, int], is_alone: bool) -> bool:
    """Of two free axes either may be time, unless it is called a batch. An only one must be called time."""
    roles = {port.roles[candidate[port.name]] for port in ports if port.name in candidate}
    return "sequence" in roles or not (is_alone or "batch" in roles)


def import_model(model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None) -> Program:
    """The unoptimised program for one sample, or for one frame of one sequence."""
    importer, wanted = Importer(model), live_nodes(model.graph)[1]
    ports = [port for port in input_ports(model.graph) if port.name in wanted]
    declared = {port.name: _declared(port) for port in ports}
    if found := unsupported_ops(model.graph, declared):
        listed = ", ".join(f"{op} ({count})" for op, count in sorted(found.items()))
        raise ValueError(f"these ops cannot be compiled to C: {listed}")
    if not declared or not model.graph.output:
        raise ValueError("it has no output that depends on an input")
    if input_shapes is not None and not isinstance(input_shapes, Mapping):
        if len(declared) > 1:
            raise ValueError(f"it has the inputs {list(declared)}, so each --input-shape needs a name: NAME=3,224,224")
        input_shapes = dict.fromkeys(declared, input_shapes)
    given = input_shapes or {}
    if unknown := [name for name in given if name not in declared]:
        raise ValueError(f"it has no input {unknown[0]!r}; its inputs are {list(declared)}")
    shapes = {name: _bind(name, shape, given.get(name)) for name, shape in declared.items()}
    program = importer.run(_sized(shapes, {}))

    # A recurrence or a delay runs along time if its sequence grows when that axis of the inputs does.
    candidates = _time_candidates(shapes)
    time_axes = candidates[0] if len(candidates) == 2 else {}
    probes = []
    for candidate in candidates:
        may_be_time = _may_be_time(ports, candidate, len(candidates) == 1)
        if not may_be_time and not importer.lengths:
            continue
        probe = Importer(model)
        try:
            longer = probe.run(_sized(shapes, candidate))
        except ValueError:
            continue  # A model may declare a free batch axis and yet work with one sample only.
        if streaming := {key for key, length in probe.lengths.items() if length != importer.lengths.get(key)}:
            if any(importer.lengths.get(key) != 1 or probe.lengths[key] != PROBE_LENGTH for key in streaming):
                raise ValueError("it changes the length of its sequences; give the input one with --input-shape")
            program, time_axes = Importer(model, streaming).run(_sized(shapes, {})), candidate
            program.outputs = list(map(_with_time_axis, program.outputs, longer.outputs))
            probes = [(probe, streaming)]
            break
        probes += [(probe, streaming)] * may_be_time
    for probe, streaming in probes:
        check_frames(importer.seen, probe.seen, streaming)
    program.inputs = [
        replace(port, time_axis=time_axes.get(port.name), free_axes=_free_axes(shapes[port.name]))
        for port in program.inputs
    ]
    return program

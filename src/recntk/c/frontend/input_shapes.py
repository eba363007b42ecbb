"""Gives a model's free axes their sizes, finds which of them is time, and imports the model for one frame."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from cntk._onnx.ports import Port, input_ports
from recntk.c.frontend.importer import ELEMENT_LIMIT, Importer, live_nodes, unsupported_ops
from recntk.c.frontend.rules.recurrence import FIXED_LENGTH
from recntk.c.frontend.streaming import PROBE_CALLS, Plan
from recntk.c.ir import Argument, Program, Shape, View

Declared = tuple[int | None, ...]
_LONGEST_CALL = 2**16


def _declared(port: Port) -> Declared | None:
    if port.element_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise ValueError(f"input {port.name!r} is not a tensor of numbers")
    return None if port.sizes is None else tuple(size if isinstance(size, int) else None for size in port.sizes)


def _text(declared: Declared | None) -> str:
    return "no shape" if declared is None else f"shape ({', '.join(str(size or '?') for size in declared)})"


def _unsized(name: str, declared: Declared | None) -> str:
    return f"input {name!r} has {_text(declared)}; give its sizes with --input-shape, such as 3,224,224"


def _bind(name: str, declared: Declared | None, given: Sequence[int] | None) -> Declared:
    """Apply the user's sizes to the last axes. The first two may stay free, and one later axis, which must be time."""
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
    if (declared is None and given is None) or shape[2:].count(None) > 1:
        raise ValueError(_unsized(name, declared))
    if math.prod(size or 1 for size in shape) > ELEMENT_LIMIT:
        raise ValueError(f"input {name!r} has {_text(shape)}, which is more than {ELEMENT_LIMIT} elements")
    return shape


def _sized(shapes: Mapping[str, Declared], time_axes: Mapping[str, int], length: int) -> dict[str, Shape]:
    return {
        name: tuple(size or (length if time_axes.get(name) == axis else 1) for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }


def _free_axes(shape: Declared) -> Shape:
    return tuple(axis for axis, size in enumerate(shape) if size is None)


def _with_time_axis(port: Argument, longer: Argument) -> Argument:
    """Mark the axis along which an output grew with the sequence."""
    grown = (axis for axis, sizes in enumerate(zip(port.shape, longer.shape, strict=False)) if sizes[0] != sizes[1])
    return replace(port, time_axis=next(grown, None))


def _time_candidates(shapes: Mapping[str, Declared]) -> list[dict[str, int]]:
    """The ways in which the inputs could hold time: on a later axis if one is free, and else on axis 0 or 1."""
    if late := {name: shape.index(None, 2) for name, shape in shapes.items() if None in shape[2:]}:
        return [late]
    free = {name: _free_axes(shape) for name, shape in shapes.items()}
    most = max(map(len, free.values()))
    timed = {name: axes for name, axes in free.items() if len(axes) == most}
    candidates = [{name: axis for name, axes in timed.items() if axis in axes} for axis in range(2)]
    return [candidate for candidate in candidates if candidate]


def _may_be_time(ports: Sequence[Port], candidate: Mapping[str, int], is_alone: bool) -> bool:
    """Of two free axes either may be time, unless it is called a batch. An only one must be called time, or be late."""
    roles = {port.roles[candidate[port.name]] for port in ports if port.name in candidate}
    return "sequence" in roles or max(candidate.values()) > 1 or not (is_alone or "batch" in roles)


def import_model(model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None) -> Program:
    """The unoptimised program for one sample, or for one frame of one sequence."""
    wanted = live_nodes(model.graph)[1]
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
    if not (late := [name for name, shape in shapes.items() if None in shape[2:]]):
        return _for_one_frame(model, ports, shapes)
    try:
        program = _for_one_frame(model, ports, shapes)
    except ValueError as error:
        raise ValueError(f"{_unsized(late[0], shapes[late[0]])}. With that axis as time, {error}") from error
    if not program.states and not any("sequence" in port.roles[2:] for port in ports):
        raise ValueError(_unsized(late[0], shapes[late[0]]))
    return program


def _frames_per_call(model: onnx.ModelProto, shapes: Mapping[str, Declared], time_axes: Mapping[str, int]) -> int:
    """The fewest that give each window with a stride along time a whole number of steps."""
    strides = {
        ",".join(node.output): max(attribute.ints, default=1)
        for node in model.graph.node
        for attribute in node.attribute
        if attribute.name == "strides"
    }
    if not time_axes or not 1 < (length := math.prod(strides.values())) <= _LONGEST_CALL:
        return 1
    short, long = Importer(model), Importer(model)
    try:
        short.run(_sized(shapes, time_axes, length))
        long.run(_sized(shapes, time_axes, 2 * length))
    except ValueError:
        return 1
    results = [(short.seen[key].outputs[0], long.seen[key].outputs[0]) for key in strides if key in short.seen]
    return length // math.gcd(length, *(b - a for x, y in results for a, b in zip(x.shape, y.shape, strict=True)))


def _for_one_frame(model: onnx.ModelProto, ports: Sequence[Port], shapes: Mapping[str, Declared]) -> Program:
    """A node runs along time if its sequence grows when that axis of the inputs does."""
    candidates, faults = _time_candidates(shapes), []
    sure = next((candidate for candidate in candidates if _may_be_time(ports, candidate, True)), {})
    if (hop := _frames_per_call(model, shapes, sure)) > 1:
        candidates = [sure]
    program = (importer := Importer(model)).run(sizes := _sized(shapes, sure, hop))
    time_axes = candidates[0] if len(candidates) == 2 else {}
    # A recurrence or a delay shows an axis to be time, whatever it is called.
    joins = {key: seen for key, seen in importer.seen.items() if seen.node and seen.node.op == "Concat"}
    delays = {key for key, seen in joins.items() if not isinstance(seen.inputs[0], View)}
    for candidate in candidates:
        may_be_time = _may_be_time(ports, candidate, len(candidates) == 1)
        if not may_be_time and not importer.lengths and not delays:
            continue
        probe = Importer(model)
        try:
            longer = probe.run(_sized(shapes, candidate, hop * PROBE_CALLS))
        except ValueError as error:
            faults += [f"{error}. {FIXED_LENGTH}"] * (hop > 1)
            continue  # A model may declare a free batch axis and yet work with one sample only.
        streaming = {key for key, length in probe.lengths.items() if length != importer.lengths.get(key)}
        plan = Plan(importer.seen, probe.seen, [output.name for output in model.graph.output])
        if streaming or (plan.rules.keys() & delays) or (may_be_time and plan.rules):
            if any(probe.lengths[key] != importer.lengths.get(key, 0) * PROBE_CALLS for key in streaming):
                raise ValueError(plan.fault or f"it changes the length of its sequences. {FIXED_LENGTH}")
            program = Importer(model, streaming, {} if plan.fault else plan.rules).run(sizes)
            program.outputs = list(map(_with_time_axis, program.outputs, longer.outputs))
            time_axes, faults = candidate, [plan.fault]
            break
        faults += [plan.fault] * may_be_time
    if fault := next(filter(None, faults), None):
        raise ValueError(fault)
    program.inputs = [
        replace(port, time_axis=time_axes.get(port.name), free_axes=_free_axes(shapes[port.name]))
        for port in program.inputs
    ]
    return program

"""From a Paddle model's files to an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from cntk._onnx.assembly import assemble, with_initializers
from cntk._onnx.builder import GraphBuilder, Value, check_opset
from cntk._onnx.schemas import Size
from recntk import __version__
from recntk.formats.paddle.files import ModelFiles, is_json
from recntk.formats.paddle.ops import RULES, Node
from recntk.formats.paddle.program import MALFORMED, MAX_GRAPH_BYTES, MAX_NESTING, Op, Program, read_desc, read_pir
from recntk.formats.paddle.weights import read_weights

OLDEST_OPSET = 9
DEFAULT_OPSET = 18
FOLDING_ROOM = 1 << 25
"""How many elements may be computed while converting, apart from rearranged weights."""


def read_program(files: ModelFiles) -> Program:
    """The graph of a model, in either format."""
    try:
        if files.graph.stat().st_size > MAX_GRAPH_BYTES:
            raise ValueError(f"a graph may take at most {MAX_GRAPH_BYTES >> 20} MiB")
        program = (read_pir if is_json(files.graph) else read_desc)(files.graph.read_bytes())
        if not program.outputs:
            raise ValueError("it fetches no output, so it is not an inference model")
    except ValueError as error:
        raise ValueError(f"Cannot read {files.graph}: {error}.") from None
    except MALFORMED as error:
        raise ValueError(f"Cannot read {files.graph}: the graph is malformed ({error!r}).") from None
    return program


def _with_bodies(ops: Iterable[Op]) -> list[Op]:
    found = list(ops)
    for op in found:
        found.extend(inner for body in op.blocks for inner in body)
    return found


def _needed(program: Program) -> tuple[list[Op], set[str]]:
    """The ops that the outputs depend on, and the variables that they read."""
    wanted, ops = {variable for _, variable in program.outputs}, []
    for op in reversed(program.ops):
        if any(name in wanted for names in op.outputs.values() for name in names):
            ops.append(op)
            if op.blocks:
                wanted.update(name for names in op.outputs.values() for name in names)
            wanted.update(name for inner in _with_bodies([op]) for names in inner.inputs.values() for name in names)
    return ops[::-1], wanted


def _inputs(graph: GraphBuilder, program: Program, shapes: Mapping[str, Sequence[int]]) -> list[Value]:
    if "" in shapes and len(program.inputs) == 1:
        shapes = {name or next(iter(program.inputs)): shape for name, shape in shapes.items()}
    if unknown := [name for name in shapes if name not in program.inputs]:
        raise ValueError(f"a shape is given for {unknown[0]!r}, but its inputs are {', '.join(program.inputs)}")
    values = []
    for name, declared in program.inputs.items():
        given = shapes.get(name, ())
        given = (*declared.shape[: max(len(declared.shape) - len(given), 0)], *given)
        if len(given) != len(declared.shape) or any(0 <= a != b for a, b in zip(declared.shape, given, strict=True)):
            raise ValueError(f"the shape {list(given)} does not suit the input {name!r}, {list(declared.shape)}")
        # Paddle does not say that two free sizes are equal, so each has its own name.
        shape: list[Size] = [size if size >= 0 else f"{name}_{axis}" for axis, size in enumerate(given)]
        if given and given[0] < 0:
            first = "time" if declared.is_sequence else "batch"
            shape[0] = first if len(program.inputs) == 1 else f"{name}_{first}"
        values.append(graph.value(name, declared.dtype, shape))
    return values


def _convert_op(
    graph: GraphBuilder, program: Program, op: Op, values: dict[str, Value], depth: int
) -> dict[str, Value]:
    """The variables that an op assigns."""
    rule = RULES[program.is_pir, op.type]
    inputs, outputs = rule.slots(op, program.is_pir)
    first = next((name for slot in rule.gives for name in outputs.get(slot, [])), op.type)
    graph.prefix = f"{first}/"

    def run(body: list[Op], given: dict[str, Value]) -> dict[str, Value]:
        return _convert_ops(graph, program, body, values | given, depth + 1)

    declared = program.declared.get(first)
    origin = program.is_pir, program.release
    node = Node(graph, op.type, *origin, inputs, outputs, op.attributes, values, declared, op.blocks, run)
    try:
        results = rule.convert(node)
        if isinstance(results, dict):
            return results
        assigned: dict[str, Value] = {}
        for slot, result in zip(rule.gives, results if isinstance(results, tuple) else [results], strict=False):
            if names := outputs.get(slot):
                assigned.update(zip(names, result if isinstance(result, list) else [result], strict=True))
        return assigned
    except (ValueError, *MALFORMED) as error:
        read = [values[name] for names in inputs.values() for name in names if name in values]
        shapes = ", ".join(str([size if isinstance(size, int) else -1 for size in value.shape]) for value in read)
        reason = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise ValueError(f"the {op.type} op that gives {first!r}, on shapes {shapes}: {reason}") from error


def _convert_ops(
    graph: GraphBuilder, program: Program, ops: Iterable[Op], values: dict[str, Value], depth: int = 0
) -> dict[str, Value]:
    """Add the ops to the graph, and return `values` with the variables that they assign."""
    if depth > MAX_NESTING:
        raise ValueError(f"branches and loops may be nested at most {MAX_NESTING} deep")
    for op in ops:
        start = len(graph.nodes)
        assigned = _convert_op(graph, program, op, values, depth)
        fresh = set(graph.nodes[start:])
        for name in (name for names in op.outputs.values() for name in names):
            values.pop(name, None)
        for name, value in assigned.items():
            values[name] = value
            if value.raw.producer() in fresh:
                value.name = name
    return values


def paths_of(files: ModelFiles) -> Iterator[Path]:
    """All the files of a model, also where each parameter has its own."""
    yield files.graph
    if files.weights is not None:
        yield files.weights
    else:
        yield from (files.graph.parent / name for name in read_program(files).parameters)


def convert_parts(
    files: ModelFiles, opset: int | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A Paddle model as ONNX without its initializers, and those.

    `shapes` fixes the sizes of the last axes of inputs; the only input may be named "".
    The model's doc string says what its users should know.
    """
    opset = DEFAULT_OPSET if opset is None else opset
    check_opset(opset, OLDEST_OPSET)
    program = read_program(files)
    ops, wanted = _needed(program)
    missing = Counter(op.type for op in _with_bodies(ops) if (program.is_pir, op.type) not in RULES)
    if missing:
        listed = ", ".join(f"{name} ({count})" for name, count in sorted(missing.items()))
        raise ValueError(f"{files.graph} has Paddle ops that cannot be converted: {listed}.")
    weights = read_weights(files, program.parameters, wanted)
    graph = GraphBuilder(opset, FOLDING_ROOM + 8 * sum(array.size for array in weights.values()))
    values = {name: graph.weight(array, name) for name, array in weights.items()}
    try:
        inputs = _inputs(graph, program, shapes or {})
        values.update((value.name, value) for value in inputs)
        _convert_ops(graph, program, ops, values)
        if absent := [name for name, variable in program.outputs if variable not in values]:
            raise ValueError(f"its output {absent[0]!r} is not computed, or is not supported")
        outputs = [(name, values[variable]) for name, variable in program.outputs]
        skeleton, arrays, _ = assemble(graph, files.graph.resolve().parent.name or "paddle", inputs, outputs)
        skeleton.producer_version = __version__
        return skeleton, arrays
    except ValueError as error:
        raise ValueError(f"Cannot convert {files.graph}: {error}.") from error
    finally:
        graph.close()


def convert_files(
    files: ModelFiles, opset: int | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> onnx.ModelProto:
    """The same as one ONNX model."""
    return with_initializers(*convert_parts(files, opset, shapes))

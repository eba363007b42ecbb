"""From a Paddle model's files to an ONNX model."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import onnx

from recntk.paddle.desc import read_desc
from recntk.paddle.files import ModelFiles, is_json, locate
from recntk.paddle.graph import Graph, Size, Value
from recntk.paddle.ops import RULES, Node
from recntk.paddle.pir import read_pir
from recntk.paddle.program import MAX_GRAPH_BYTES, Op, Program
from recntk.paddle.weights import read_weights
from recntk.paddle.writing import write_model

OLDEST_OPSET = 9
DEFAULT_OPSET = 17
_MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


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
    except _MALFORMED as error:
        raise ValueError(f"Cannot read {files.graph}: the graph is malformed ({error!r}).") from None
    return program


def _with_bodies(ops: Iterable[Op]) -> list[Op]:
    found, seen = list(ops), set()
    for op in found:
        for body in op.blocks:
            if id(body) not in seen:
                seen.add(id(body))
                found.extend(body)
    return found


def _needed(program: Program) -> tuple[list[Op], set[str]]:
    """The ops that the outputs depend on, and the variables that they read."""
    wanted, ops = {variable for _, variable in program.outputs}, []
    for op in reversed(program.ops):
        if op.blocks or any(name in wanted for names in op.outputs.values() for name in names):
            ops.append(op)
            wanted.update(name for inner in _with_bodies([op]) for names in inner.inputs.values() for name in names)
    return ops[::-1], wanted


def _inputs(graph: Graph, program: Program, shapes: Mapping[str, Sequence[int]]) -> list[Value]:
    if unknown := [name for name in shapes if name not in program.inputs]:
        raise ValueError(f"it has no input {unknown[0]!r}; its inputs are {', '.join(program.inputs)}")
    values = []
    for name, declared in program.inputs.items():
        given = shapes.get(name, declared.shape)
        if len(given) != len(declared.shape) or any(0 <= a != b for a, b in zip(declared.shape, given, strict=True)):
            raise ValueError(f"the shape {list(given)} does not suit the input {name!r}, {list(declared.shape)}")
        # Paddle does not say that two free sizes are equal, so each has its own name.
        shape: list[Size] = [size if size >= 0 else f"{name}_{axis}" for axis, size in enumerate(given)]
        if given and given[0] < 0:
            first = "time" if declared.is_sequence else "batch"
            shape[0] = first if len(program.inputs) == 1 else f"{name}_{first}"
        values.append(Value(graph, name, declared.dtype, tuple(shape)))
    return values


def _convert_op(graph: Graph, op: Op, program: Program, values: dict[str, Value]) -> None:
    rule = RULES[program.is_pir, op.type]
    inputs, outputs = rule.slots(op, program.is_pir)
    written = [name for slot in rule.gives for name in outputs.get(slot, [])]
    graph.scope = written[0] if written else op.type
    first = len(graph.steps)
    try:
        rank = program.ranks.get(graph.scope)
        results = rule.convert(Node(graph, op.type, program.is_pir, inputs, outputs, op.attributes, values, rank))
        for name in (name for names in op.outputs.values() for name in names):
            values.pop(name, None)
        fresh = {value for step in graph.steps[first:] for value in step.outputs}
        for slot, result in zip(rule.gives, results if isinstance(results, tuple) else [results], strict=False):
            if names := outputs.get(slot):
                for name, value in zip(names, result if isinstance(result, list) else [result], strict=True):
                    values[name] = value
                    if value in fresh:
                        value.name = name
    except (ValueError, *_MALFORMED) as error:
        read = [values[name] for names in inputs.values() for name in names if name in values]
        shapes = ", ".join(str([size if isinstance(size, int) else -1 for size in value.shape]) for value in read)
        reason = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise ValueError(f"the {op.type} op that gives {graph.scope!r}, on shapes {shapes}: {reason}") from error


def convert_files(
    files: ModelFiles, opset: int | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> onnx.ModelProto:
    """A Paddle model as ONNX. `shapes` fixes free sizes of inputs. The doc string says what users should know."""
    opset = DEFAULT_OPSET if opset is None else opset
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise ValueError(f"The opset must be from {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}, got {opset}.")
    program = read_program(files)
    ops, wanted = _needed(program)
    missing = Counter(op.type for op in _with_bodies(ops) if (program.is_pir, op.type) not in RULES)
    if missing:
        listed = ", ".join(f"{name} ({count})" for name, count in sorted(missing.items()))
        raise ValueError(f"{files.graph} has Paddle ops that cannot be converted: {listed}.")
    graph = Graph(opset)
    weights = read_weights(files, program.parameters, wanted)
    values = {name: graph.constant(array, name=name) for name, array in weights.items()}
    try:
        inputs = _inputs(graph, program, shapes or {})
        values.update((value.name, value) for value in inputs)
        for op in ops:
            _convert_op(graph, op, program, values)
        if absent := [name for name, variable in program.outputs if variable not in values]:
            raise ValueError(f"its output {absent[0]!r} is not computed, or is not supported")
    except ValueError as error:
        raise ValueError(f"Cannot convert {files.graph}: {error}.") from error
    outputs = [(name, values[variable]) for name, variable in program.outputs]
    return write_model(graph, files.graph.resolve().parent.name or "paddle", inputs, outputs)


def to_onnx(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The Paddle model in a folder or a file, as ONNX."""
    return convert_files(locate(path))

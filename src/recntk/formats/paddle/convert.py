"""From a Paddle model's files to an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from cntk._onnx.assembly import assemble, with_initializers
from cntk._onnx.builder import GraphBuilder, Value, check_opset
from cntk._onnx.schemas import Size
from recntk import __version__
from recntk.formats.paddle.files import ModelFiles, is_json
from recntk.formats.paddle.ops import RULES, Node
from recntk.formats.paddle.ops.elementwise import ONE_BY_ONE
from recntk.formats.paddle.ops.lists import empty_array
from recntk.formats.paddle.ops.table import Variable
from recntk.formats.paddle.program import (
    MALFORMED,
    MAX_GRAPH_BYTES,
    MAX_NESTING,
    Declared,
    Op,
    Program,
    names_in,
    read_by,
    read_desc,
    read_pir,
    with_bodies,
)
from recntk.formats.paddle.weights import read_weights

DOMAIN = "paddle"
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


def _needed(program: Program) -> tuple[list[Op], set[str]]:
    """The ops that the outputs depend on, and the variables that they read."""
    wanted, ops = {variable for _, variable in program.outputs}, []
    for op in reversed(program.ops):
        if not wanted.isdisjoint(names_in(op.outputs)):
            ops.append(op)
            wanted.update(read_by(op))
    return ops[::-1], wanted


def _ranked(ops: Sequence[Op]) -> set[str]:
    """The variables whose rank matters to an op."""
    ranked: set[str] = set()
    for op in reversed(ops):
        if op.type not in ONE_BY_ONE or not ranked.isdisjoint(names_in(op.outputs)):
            ranked.update(read_by(op))
    return ranked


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


@dataclass
class _Converter:
    graph: GraphBuilder
    program: Program
    ranked: set[str]
    failures: list[str] = field(default_factory=list)
    """Why each op that is only a placeholder did not convert."""
    placeholders: list[Value] = field(default_factory=list)

    def op(self, op: Op, values: dict[str, Variable], depth: int) -> Mapping[str, Variable]:
        """The variables that an op assigns."""
        program = self.program
        if (rule := RULES.get((program.is_pir, op.type))) is None:
            raise ValueError(f"the {op.type} op is not supported")
        inputs, outputs = rule.slots(op, program.is_pir)
        first = next((name for slot in rule.gives for name in outputs.get(slot, [])), op.type)
        self.graph.prefix = f"{first}/"

        def run(body: list[Op], given: dict[str, Variable]) -> dict[str, Variable]:
            return self.ops(body, values | given, depth + 1)

        origin, result = (program.is_pir, program.release), (program.declared.get(first), first in self.ranked)
        node = Node(self.graph, op.type, *origin, inputs, outputs, op.attributes, values, *result, op.blocks, run)
        try:
            results = rule.convert(node)
            if isinstance(results, Mapping):
                return results
            assigned: dict[str, Any] = {}
            for slot, own in zip(rule.gives, results if isinstance(results, tuple) else [results], strict=False):
                if names := outputs.get(slot):
                    assigned.update(zip(names, own if isinstance(own, list) else [own], strict=True))
            return assigned
        except (ValueError, *MALFORMED) as error:
            read = [x for x in map(values.get, names_in(inputs)) if isinstance(x, Value)]
            shapes = ", ".join(str([size if isinstance(size, int) else -1 for size in x.shape]) for x in read)
            reason = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
            raise ValueError(f"the {op.type} op that gives {first!r}, on shapes {shapes}: {reason}") from error

    def placeholder(self, op: Op, values: dict[str, Variable]) -> dict[str, Value]:
        """A node that cannot run, with the results that the file declares, so that the layers around it are there."""
        results = {}
        for name in names_in(op.outputs):
            declared = self.program.declared.get(name, Declared(np.dtype(np.float32), ()))
            results[name] = self.graph.value(name, declared.dtype, [n if n >= 0 else None for n in declared.shape])
        read = [x for x in map(values.get, dict.fromkeys(read_by(op))) if isinstance(x, Value)]
        self.placeholders += self.graph.add_control(op.type, read, [*results.values()])
        self.graph.nodes[-1].domain = DOMAIN
        return results

    def ops(self, ops: Iterable[Op], values: dict[str, Variable], depth: int = 0) -> dict[str, Variable]:
        """Add the ops to the graph, and return `values` with the variables that they assign."""
        if depth > MAX_NESTING:
            raise ValueError(f"branches and loops may be nested at most {MAX_NESTING} deep")
        for op in ops:
            start = len(self.graph.nodes)
            try:
                assigned = self.op(op, values, depth)
            except ValueError as error:
                if depth:
                    raise
                self.failures.append(str(error))
                assigned = self.placeholder(op, values)
            fresh = set(self.graph.nodes[start:])
            for name in names_in(op.outputs):
                values.pop(name, None)
            for name, value in assigned.items():
                values[name] = value
                if isinstance(value, Value) and value.raw.producer() in fresh:
                    value.name = name
        return values


def paths_of(files: ModelFiles) -> Iterator[Path]:
    """All the files of a model, also where each parameter has its own."""
    yield files.graph
    if files.weights is not None:
        yield files.weights
    else:
        yield from (files.graph.parent / name for name in read_program(files).parameters)


class Converted(NamedTuple):
    """A Paddle model as ONNX without its initializers, and those. Its doc string says what its users should know."""

    skeleton: onnx.ModelProto
    arrays: dict[str, np.ndarray]
    failure: str
    """Why some ops did not convert, if so. They are nodes of `DOMAIN`, which cannot run."""


def _failure(files: ModelFiles, program: Program, ops: list[Op], failures: list[str]) -> str:
    missing = Counter(op.type for op in with_bodies(ops) if (program.is_pir, op.type) not in RULES)
    if failures and missing:
        listed = ", ".join(f"{name} ({count})" for name, count in sorted(missing.items()))
        return f"{files.graph} has Paddle ops that cannot be converted: {listed}."
    return f"Cannot convert {files.graph}: {failures[0]}." if failures else ""


def convert_parts(
    files: ModelFiles, opset: int | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> Converted:
    """As much of a model as converts. `shapes` fixes the sizes of the last axes of inputs; the only one may be ""."""
    opset = DEFAULT_OPSET if opset is None else opset
    check_opset(opset, OLDEST_OPSET)
    program = read_program(files)
    ops, wanted = _needed(program)
    weights = read_weights(files, program.parameters, wanted)
    graph = GraphBuilder(opset, FOLDING_ROOM + 8 * sum(array.size for array in weights.values()))
    values: dict[str, Variable] = {name: graph.weight(array, name) for name, array in weights.items()}
    values |= dict.fromkeys(program.arrays, empty_array(graph))
    converter = _Converter(graph, program, _ranked(ops))
    try:
        inputs = _inputs(graph, program, shapes or {})
        values.update((value.name, value) for value in inputs)
        converter.ops(ops, values)
        outputs = []
        for name, variable in program.outputs:
            if not isinstance(value := values.get(variable), Value):
                raise ValueError(f"its output {name!r} is not computed, or is not supported")
            outputs.append((name, value))
        skeleton, arrays, _ = assemble(graph, files.graph.resolve().parent.name or "paddle", inputs, outputs)
    except ValueError as error:
        raise ValueError(_failure(files, program, ops, [*converter.failures, str(error)])) from error
    finally:
        graph.close()
    skeleton.producer_version = __version__
    if converter.failures:
        skeleton.opset_import.add(domain=DOMAIN, version=1)
        for x in converter.placeholders:
            sizes, element = (
                [n if isinstance(n, int) else None for n in x.shape],
                helper.np_dtype_to_tensor_dtype(x.dtype),
            )
            skeleton.graph.value_info.append(helper.make_tensor_value_info(x.name, element, sizes))
    return Converted(skeleton, arrays, _failure(files, program, ops, converter.failures))


def convert_files(
    files: ModelFiles, opset: int | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> onnx.ModelProto:
    """The whole model as one ONNX model."""
    skeleton, arrays, failure = convert_parts(files, opset, shapes)
    if failure:
        raise ValueError(failure)
    return with_initializers(skeleton, arrays)

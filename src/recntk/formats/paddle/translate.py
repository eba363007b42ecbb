"""Applying the rules to a run of ops."""

from __future__ import annotations

from collections.abc import Iterable

from cntk._onnx.builder import GraphBuilder, Value
from recntk.formats.paddle.ops import RULES, Node
from recntk.formats.paddle.program import MALFORMED, MAX_NESTING, Op, Program


def _convert_op(
    graph: GraphBuilder, program: Program, op: Op, values: dict[str, Value], depth: int
) -> dict[str, Value]:
    """The variables that an op assigns."""
    rule = RULES[program.is_pir, op.type]
    inputs, outputs = rule.slots(op, program.is_pir)
    first = next((name for slot in rule.gives for name in outputs.get(slot, [])), op.type)
    graph.prefix = f"{first}/"

    def run(body: list[Op], given: dict[str, Value]) -> dict[str, Value]:
        return convert_ops(graph, program, body, values | given, depth + 1)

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


def convert_ops(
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

"""Branches and loops. A branch whose condition is known now is replaced by the side that is taken."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from cntk._onnx.arrays import cast, full, reshape
from cntk._onnx.builder import GraphBuilder, Value
from recntk.formats.paddle.ops.table import Node, rule
from recntk.formats.paddle.program import Op

Side = Callable[[], Sequence[Value]]


def _flag(x: Value) -> Value:
    return reshape(cast(x, bool), [])


def _body(graph: GraphBuilder, inputs: list[Value], compute: Side) -> tuple[ir.Graph, Sequence[Value]]:
    start, outputs = len(graph.nodes), compute()
    return graph.body(start, inputs, outputs), outputs


def _either(a: Value, b: Value) -> Value:
    """A new value that can hold either of two."""
    if a.dtype != b.dtype or a.rank != b.rank:
        raise ValueError(f"a variable changes from {a.dtype} of rank {a.rank} to {b.dtype} of rank {b.rank}")
    shape = [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]
    return a.graph.value(f"{a.graph.prefix}either", a.dtype, shape)


def _choose(condition: Value, then: Side, otherwise: Side) -> list[Value]:
    graph, condition = condition.graph, _flag(condition)
    if condition.array is not None:
        return list(then() if condition.array else otherwise())
    (first, if_true), (second, if_false) = _body(graph, [], then), _body(graph, [], otherwise)
    results = [_either(a, b) for a, b in zip(if_true, if_false, strict=True)]
    return graph.add_control("If", [condition], results, then_branch=first, else_branch=second)


def _repeat(condition: Value, initial: list[Value], turn: Callable[[list[Value]], list[Value]]) -> list[Value]:
    """Loop while a condition holds. `turn` takes the variables, and gives the next condition and their next values."""
    graph, condition = condition.graph, _flag(condition)
    graph.require(11)
    counter = graph.constant(0, "int64")
    state = [_either(value, value) for value in initial]

    def compute() -> list[Value]:
        goes_on, *updated = turn(state)
        return [_flag(goes_on), *updated]

    # A size that one turn changes is freed, and the body is converted again without relying on it.
    freed: set[tuple[int, int]] = set()
    while True:
        body, outputs = _body(graph, [_either(counter, counter), _either(condition, condition), *state], compute)
        after = [_either(old, new) for old, new in zip(state, outputs[1:], strict=True)]
        sizes = [(k, axis) for k, value in enumerate(state) for axis in range(value.rank)]
        changed = {(k, axis) for k, axis in sizes if state[k].shape[axis] != after[k].shape[axis]}
        if changed <= freed:
            return graph.add_control("Loop", [None, condition, *initial], after, body=body)
        freed |= changed
        state = after


def _yielded(n: Node, body: list[Op], given: dict[str, Value]) -> list[Value]:
    inner = n.run(body, given)
    return [inner[name] for names in body[-1].inputs.values() for name in names]


@rule("", pir="yield", gives="")
def _yield(n: Node) -> tuple[()]:
    """The op that owns the block reads the operands."""
    return ()


@rule("", pir="if", takes="Cond", gives="*")
def _if(n: Node) -> list[Value]:
    then, otherwise = n.blocks
    return _choose(n["Cond"], lambda: _yielded(n, then, {}), lambda: _yielded(n, otherwise, {}))


@rule("", pir="while", takes="*", gives="*")
def _pir_while(n: Node) -> list[Value]:
    (condition, *initial), names = n.all("*"), n.attributes["arguments"]
    return _repeat(condition, initial, lambda state: _yielded(n, n.blocks[0], dict(zip(names, state, strict=True))))


@rule("while", pir="")
def _while(n: Node) -> dict[str, Value]:
    condition = n.slots["Condition"][0]
    names = [name for name in dict.fromkeys([*n.outputs["Out"], condition]) if name in n.values]

    def turn(state: list[Value]) -> list[Value]:
        inner = n.run(n.blocks[0], dict(zip(names, state, strict=True)))
        return [inner[name] for name in (condition, *names)]

    return dict(zip(names, _repeat(n["Condition"], [n.values[name] for name in names], turn), strict=True))


@rule("conditional_block", pir="")
def _conditional_block(n: Node) -> dict[str, Value]:
    n.expect("is_scalar_condition", True)
    names, condition = n.outputs["Out"], _flag(n["Cond"])
    if condition.array is not None and not condition.array:
        return {name: n.values[name] for name in names if name in n.values}
    computed: dict[str, Value] = {}

    def then() -> list[Value]:
        inner = n.run(n.blocks[0], {})
        computed.update((name, inner[name]) for name in names if name in inner)
        return list(computed.values())

    def otherwise() -> list[Value]:
        """A variable keeps its value. One that has none is never read, so anything of its type will do."""
        return [
            n.values.get(name) or full(n.graph, [size if isinstance(size, int) else 0 for size in x.shape], 0, x.dtype)
            for name, x in computed.items()
        ]

    results = _choose(condition, then, otherwise)
    return dict(zip(computed, results, strict=True))


@rule("select_input", pir="")
def _select_input(n: Node) -> Value:
    if_false, if_true = n.slots["X"]
    return _choose(n["Mask"], lambda: [n.values[if_true]], lambda: [n.values[if_false]])[0]

"""Branches and loops. A branch whose condition is known now is replaced by the side that is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx_ir as ir

from cntk._onnx.arrays import cast, full, reshape
from cntk._onnx.builder import GraphBuilder, Value
from recntk.formats.paddle.ops.lists import empty_array
from recntk.formats.paddle.ops.table import Node, TensorArray, Variable, rule
from recntk.formats.paddle.program import Op, read_first

Variables = Sequence[Variable | None]
"""One that has no value is None."""
Side = Callable[[], Variables]
_NO_VALUE = (1.77113e27, 1.77113e279)
"""What Paddle's compiler puts in a Python variable that is not assigned yet."""
_MAX_ATTEMPTS = 16
"""How often the body of a loop may be converted."""


def _flag(x: Variable | None) -> Value:
    if not isinstance(x, Value):
        raise ValueError("its condition is not a tensor")
    return reshape(cast(x, bool), [])


def _tensors(variables: Variables) -> list[Value]:
    return [part for x in variables if x for part in (x.vectors if isinstance(x, TensorArray) else [x])]


def _body(graph: GraphBuilder, inputs: Variables, compute: Side) -> tuple[ir.Graph, Variables]:
    start, outputs = len(graph.nodes), compute()
    return graph.body(start, _tensors(inputs), _tensors(outputs)), outputs


def _has_value(x: Variable | None) -> bool:
    number = x.number() if isinstance(x, Value) else None
    return x is not None and not any(math.isclose(number or 0, mark, rel_tol=1e-5) for mark in _NO_VALUE)


def _form(x: Variable | None) -> object:
    """What two variables must share to be one in ONNX."""
    if isinstance(x, TensorArray):
        return x.elements.dtype, "array"
    return x and (x.dtype, x.rank)


def _in_form_of(x: Variable | None, model: Variable) -> Variable:
    """`x` with the type and the rank of `model`. If it has no value it is never read, so anything will do."""
    if x is not None and _form(x) == _form(model):
        return x
    if isinstance(model, TensorArray):
        if not _has_value(x) or (isinstance(x, TensorArray) and x.members is None):
            graph = model.elements.graph
            return replace(empty_array(graph), elements=graph.constant([], model.elements.dtype))
    elif not _has_value(x):
        return full(model.graph, [size if isinstance(size, int) else 0 for size in model.shape], 0, model.dtype)
    elif isinstance(x, Value) and x.dtype == model.dtype and {*x.shape, *model.shape} == {1}:
        return reshape(x, [1] * model.rank)
    raise ValueError(f"a variable changes its type or its rank, between {_form(x)} and {_form(model)}")


def _in_forms_of(variables: Variables, models: Variables) -> Variables:
    return [model and _in_form_of(x, model) for x, model in zip(variables, models, strict=True)]


def _model(a: Variable | None, b: Variable | None) -> Variable | None:
    """The one of two values of a variable that decides its form."""
    is_open = not _has_value(b) or (isinstance(b, TensorArray) and b.members is None)
    return a if is_open and (_has_value(a) or b is None) else b


def _either(a: Variable, b: Variable) -> Variable:
    """A new variable that can hold either of two of one form."""
    graph = _tensors([a])[0].graph
    name = f"{graph.prefix}either"
    if isinstance(a, TensorArray) and isinstance(b, TensorArray):
        elements, counts, shapes = (graph.value(name, x.dtype, [None]) for x in a.vectors)
        return TensorArray(elements, counts, shapes, a.common_members(b.members))
    x, y = _tensors([a, b])
    return graph.value(name, x.dtype, [p if p == q else None for p, q in zip(x.shape, y.shape, strict=True)])


def _choose(condition: Value, then: Side, otherwise: Side) -> Variables:
    graph, condition = condition.graph, _flag(condition)
    if condition.array is not None:
        return list(then() if condition.array else otherwise())
    (first, if_true), (second, if_false) = _body(graph, [], then), _body(graph, [], otherwise)
    models = [*map(_model, if_false, if_true)]
    if [*map(_form, if_true)] != [*map(_form, if_false)]:
        first, if_true = _body(graph, [], lambda: _in_forms_of(then(), models))
        second, if_false = _body(graph, [], lambda: _in_forms_of(otherwise(), models))
    results = [a and b and _either(a, b) for a, b in zip(if_true, if_false, strict=True)]
    graph.add_control("If", [condition], _tensors(results), then_branch=first, else_branch=second)
    return results


def _sizes(x: Variable | None) -> Sequence[object]:
    return () if x is None else x.shape if isinstance(x, Value) else [x.members]


def _repeat(
    condition: Value, initial: Variables, is_read: Sequence[bool], turn: Callable[[Variables], Variables]
) -> Variables:
    """Loop while a condition holds. `turn` takes the variables, and gives the next condition and their next values.

    `is_read` tells which variables a turn reads before it assigns them.
    """
    graph, condition = condition.graph, _flag(condition)
    graph.require(11)
    state = [x and _either(x, x) for x in initial]

    def compute() -> Variables:
        goes_on, *updated = turn(state)
        return [_flag(goes_on), *updated]

    # What one turn changes of a variable's form and sizes is taken into account, and the body is converted again.
    freed: set[tuple[int, int]] = set()
    for _ in range(_MAX_ATTEMPTS):
        counters = graph.value(f"{graph.prefix}turn", "int64", []), _either(condition, condition)
        body, (_, *outputs) = _body(graph, [*counters, *state], compute)
        if [*map(_form, outputs)] != [*map(_form, state)]:
            kept = (
                x if read or _form(x) == _form(new) else None
                for x, new, read in zip(initial, outputs, is_read, strict=True)
            )
            initial, freed = _in_forms_of([*kept], outputs), set()
            state = [x and _either(x, x) for x in initial]
            continue
        after = [old and new and _either(old, new) for old, new in zip(state, outputs, strict=True)]
        sizes = ((k, enumerate(zip(_sizes(old), _sizes(after[k]), strict=True))) for k, old in enumerate(state))
        changed = {(k, axis) for k, pairs in sizes for axis, (old, new) in pairs if old != new}
        if changed <= freed and not any(isinstance(state[k], TensorArray) for k, _ in changed):
            graph.add_control("Loop", [None, condition, *_tensors(initial)], _tensors(after), body=body)
            return after
        freed |= changed
        state = after
    raise ValueError("the types and sizes of its variables do not settle")


def scan(
    step: Callable[..., Sequence[Value]], states: list[Value], rows: list[Value], backwards: bool = False
) -> list[Value]:
    """Go along the first axis of `rows`, and give the last states and the stacked results.

    `step` takes the states and a row of each, and gives the next states and its results.
    """
    graph = rows[0].graph
    name, start = f"{graph.prefix}step", len(graph.nodes)
    inputs = [
        *(graph.value(name, x.dtype, x.shape) for x in states),
        *(graph.value(name, x.dtype, x.shape[1:]) for x in rows),
    ]
    outputs, known = step(*inputs), {size for x in inputs for size in x.shape}
    results = [graph.value(name, x.dtype, x.shape) for x in states]
    for x in outputs[len(states) :]:
        sizes = [size if isinstance(size, int) or size in known else None for size in x.shape]
        results.append(graph.value(name, x.dtype, [rows[0].shape[0], *sizes]))
    ways = {
        "scan_input_directions": [int(backwards)] * len(rows),
        "scan_output_directions": [int(backwards)] * (len(results) - len(states)),
    }
    body = graph.body(start, inputs, outputs)
    return graph.add_control("Scan", [*states, *rows], results, body=body, num_scan_inputs=len(rows), **ways)


def _by_name(names: Sequence[str], variables: Variables) -> dict[str, Variable]:
    return {name: x for name, x in zip(names, variables, strict=True) if x}


def _yielded(n: Node, body: list[Op], given: dict[str, Variable]) -> Variables:
    inner = n.run(body, given)
    return [inner.get(name) for names in body[-1].inputs.values() for name in names]


@rule("assert", pir="yield assert", gives="")
def _nothing(n: Node) -> tuple[()]:
    """The op that owns a block reads what that yields. ONNX cannot assert."""
    return ()


@rule("", pir="if", takes="Cond", gives="*")
def _if(n: Node) -> dict[str, Variable]:
    then, otherwise = n.blocks
    results = _choose(n["Cond"], lambda: _yielded(n, then, {}), lambda: _yielded(n, otherwise, {}))
    return _by_name(n.outputs["*"], results)


@rule("", pir="while", takes="*", gives="*")
def _pir_while(n: Node) -> dict[str, Variable]:
    (condition, *initial), names, (body,) = n.variables("*"), n.attributes["arguments"], n.blocks
    is_read = [*map(read_first(body).__contains__, names)]
    results = _repeat(_flag(condition), initial, is_read, lambda state: _yielded(n, body, _by_name(names, state)))
    return _by_name(n.outputs["*"], results)


@rule("while", pir="")
def _while(n: Node) -> dict[str, Variable]:
    condition, (body,) = n.slots["Condition"][0], n.blocks
    names = [*dict.fromkeys([*n.outputs["Out"], condition])]

    def turn(state: Variables) -> Variables:
        inner = n.run(body, _by_name(names, state))
        return [inner.get(name) for name in (condition, *names)]

    is_read = [*map(read_first(body).__contains__, names)]
    return _by_name(names, _repeat(n["Condition"], [*map(n.values.get, names)], is_read, turn))


@rule("conditional_block conditional_block_infer", pir="")
def _conditional_block(n: Node) -> dict[str, Variable]:
    n.expect("is_scalar_condition", True)
    names = n.outputs["Out"]
    results = _choose(n["Cond"], lambda: [*map(n.run(n.blocks[0], {}).get, names)], lambda: [*map(n.values.get, names)])
    return _by_name(names, results)


@rule("select_input", pir="")
def _select_input(n: Node) -> dict[str, Variable]:
    if_false, if_true = map(n.values.get, n.slots["X"])
    return _by_name(n.outputs["Out"], _choose(n["Mask"], lambda: [if_true], lambda: [if_false]))


@rule("recurrent", pir="", gives="outputs")
def _static_rnn(n: Node) -> list[Value]:
    """Within the body, a row of an input or output has the name of the whole."""
    given, wanted = [*n.get("ex_states"), *n.slots["inputs"]], [*n.get("states"), *n.outputs["outputs"]]

    def step(*values: Value) -> list[Value]:
        inner = n.run(n.blocks[0], _by_name(given, values))
        return _tensors([inner[name] for name in wanted])

    states = n.all("initial_states")
    return scan(step, states, n.all("inputs"), n.get("reverse", False))[len(states) :]

"""If, Scan and Loop."""

from __future__ import annotations

from cntk._onnx.graphs import axis_of
from cntk._onnx_import.dynamic_axes import LoopAxes
from cntk._onnx_import.math_ops import positions
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import FAR, concat, cut, expand, move, reshape, unsqueeze
from cntk._onnx_import.sizes import Size, is_dynamic
from cntk._onnx_import.tensors import BOOL, INT64, Tensor, known, storage_type, where

MAX_UNROLLED = 1000
"""The most turns of a loop that is written out."""


@rule("If")
def _if(node: OnnxNode, condition: Tensor) -> list[Tensor]:
    """Where data decides, both branches are computed."""
    if condition.value is not None:
        return node.scope.run_subgraph(node.attrs["then_branch" if condition.array.all() else "else_branch"], [])
    branches = [node.scope.run_subgraph(node.attrs[key], []) for key in ("then_branch", "else_branch")]
    if any(yes.dims != no.dims for yes, no in zip(*branches, strict=True)):
        raise ValueError("its branches give different shapes, and data decides between them")
    return [where(reshape(condition, []), yes, no) for yes, no in zip(*branches, strict=True)]


def _mirrored(x: Tensor, is_wanted: bool) -> Tensor:
    return cut(x, 0, -1, -FAR, -1) if is_wanted else x


@rule("Scan")
def _scan(node: OnnxNode, *inputs: Tensor) -> list[Tensor]:
    if node.opset < 9:
        raise ValueError("the form that it has in opset 8 is not supported")
    count, body = node.attrs["num_scan_inputs"], node.attrs["body"]
    initial, scanned = inputs[: len(inputs) - count], inputs[len(inputs) - count :]
    made = len(body.output) - len(initial)
    in_axes, in_ways = (node.attrs.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions"))
    out_axes, out_ways = (node.attrs.get(f"scan_output_{key}", [0] * made) for key in ("axes", "directions"))
    backwards = bool(in_ways[0])
    sequences = [
        _mirrored(move(x, axis_of(axis, x.rank), 0), bool(way) != backwards)
        for x, axis, way in zip(scanned, in_axes, in_ways, strict=True)
    ]
    steps = LoopAxes(sequences[0])
    frames = [steps.first, *map(steps.frames, sequences[1:])]
    results = steps.recur(
        [_with_batch(_roomy(x), steps.first) for x in initial],
        lambda *old: node.scope.run_subgraph(body, [*old, *frames]),
        backwards,
    )
    stacks = [
        move(_mirrored(steps.stacked(x), bool(way) != backwards), 0, axis)
        for x, axis, way in zip(results[len(initial) :], out_axes, out_ways, strict=True)
    ]
    return [*(steps.final(x, backwards) for x in results[: len(initial)]), *stacks]


def _roomy(state: Tensor) -> Tensor:
    """An initial state in a type that holds all later ones, which for integers may be larger."""
    return state if state.is_float else state.holding(state.typed(storage_type(state.dtype)))


def _with_batch(state: Tensor, frame: Tensor) -> Tensor:
    """A state whose first axis the file fixes at 1, with the batch axis that has taken the place of that 1."""
    first = frame.dims[0] if frame.rank else 1
    is_widened = isinstance(first, Size) and is_dynamic(first) and first.symbols[0].declared_one
    return expand(state, [first, *state.dims[1:]]) if is_widened and state.dims[:1] == (1,) else state


def _unrolled(node: OnnxNode, turns: int, going: Tensor, states: list[Tensor]) -> list[Tensor]:
    stacks: list[list[Tensor]] = []
    for turn in range(turns):
        if not going.array.all():
            break
        if turn == MAX_UNROLLED:
            raise ValueError(f"it runs more than {MAX_UNROLLED} times")
        flag, *results = node.scope.run_subgraph(node.attrs["body"], [known(turn, INT64), going, *states])
        if node.given(1) is not None and flag.value is None:
            raise ValueError("data decides when it ends, which CNTK cannot express")
        going, states = going if node.given(1) is None else flag, results[: len(states)]
        stacks.append([unsqueeze(x, 0) for x in results[len(states) :]])
    return [*states, *(concat(parts, 0) for parts in zip(*stacks, strict=True))]


@rule("Loop")
def _loop(node: OnnxNode, count: Tensor | None = None, going: Tensor | None = None, *initial: Tensor) -> list[Tensor]:
    """A fixed count is written out, and a count that is the size of an axis gives a recurrence."""
    turns, going = (node.sizes(0) or [FAR])[0], going or known(True, BOOL)
    if isinstance(turns, int):
        return _unrolled(node, turns, going, list(initial))
    steps = LoopAxes(positions(turns))

    def step(*before: Tensor) -> list[Tensor]:
        flag, *results = node.scope.run_subgraph(node.attrs["body"], [steps.first, going, *before])
        if node.given(1) is not None and (flag.value is None or not (flag.array.all() and going.array.all())):
            raise ValueError("data decides when it ends, which CNTK cannot express")
        return results

    results = steps.recur(list(map(_roomy, initial)), step)
    return [*map(steps.final, results[: len(initial)]), *map(steps.stacked, results[len(initial) :])]

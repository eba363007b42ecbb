"""From the scores of each step to a sequence of labels: Viterbi's search, CTC and the paths of a beam search."""

from __future__ import annotations

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import arange, cast, concat, cut, reduce, reshape, size_of, squeeze, take, transpose, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.control import scan
from recntk.formats.paddle.ops.recurrence import one_sequence
from recntk.formats.paddle.ops.table import Node, rule


def _within(lengths: Value, count: Value) -> Value:
    """Which of [sequences, count] steps lie within their sequence."""
    return apply("Less", arange(count), reshape(cast(lengths, np.int64), [-1, 1]))


def _best_path(scores: Value, moves: Value, start: Value | int, stop: Value | int, lengths: Value) -> list[Value]:
    """For [sequences, steps, labels] scores, the total of each best path and its labels, which are padded with 0."""
    within, labels = _within(lengths, size_of(scores, 1)), arange(size_of(scores, 2))
    is_reached = apply("And", within, apply("Greater", arange(size_of(scores, 1)), 0))

    def forward(totals: Value, own: Value, is_live: Value) -> tuple[Value, Value]:
        ways = unsqueeze(totals, [2]) + moves
        best, earlier = reduce("Max", ways, [1]) + own, apply("ArgMax", ways, axis=1, keepdims=0)
        return apply("Where", is_live, best, totals), apply("Where", is_live, earlier, labels)

    def backward(label: Value, earlier: Value) -> tuple[Value, Value]:
        return apply("GatherElements", earlier, label, axis=1), label

    rows = [transpose(x, [1, 0, 2]) for x in (scores, unsqueeze(is_reached, [2]))]
    totals, pointers = scan(forward, [take(scores, 0, 1) + start], rows)
    totals = totals + stop
    path = scan(backward, [apply("ArgMax", totals, axis=1)], [pointers], backwards=True)[1]
    return [reduce("Max", totals, [1]), apply("Where", within, transpose(squeeze(path, [2]), [1, 0]), 0)]


@rule("viterbi_decode", takes="Input Transition Length", gives="Scores Path")
def _viterbi(n: Node) -> tuple[Value, Value]:
    moves, lengths = n["Transition"], n["Length"]
    start, stop = (take(moves, row, 0) if n.get("include_bos_eos_tag", True) else 0 for row in (-1, -2))
    totals, path = _best_path(n.x, moves, start, stop, lengths)
    return totals, cut(path, 1, 0, reduce("Max", lengths, [0]))


@rule("crf_decoding", takes="Emission Transition Label Length", gives="ViterbiPath")
def _crf(n: Node) -> Value:
    """Given labels, it tells which of them are on the path."""
    scores, weights, given = n["Emission"], n["Transition"], n.optional("Length")
    if given is None:
        scores = unsqueeze(one_sequence(n, "Emission"), [0])
    lengths = given or size_of(scores, 1)
    path = _best_path(scores, cut(weights, 0, 2), take(weights, 0, 0), take(weights, 1, 0), lengths)[1]
    if (labels := n.optional("Label")) is not None:
        is_right = apply("Equal", path, reshape(labels, arrays.sizes_of(path)))
        path = cast(apply("And", is_right, _within(lengths, size_of(path, 1))), np.int64)
    return path if given else transpose(path, [1, 0])


@rule("ctc_align", takes="Input InputLength", gives="Output OutputLength")
def _ctc_align(n: Node) -> Value | tuple[Value, Value]:
    lengths = n.optional("InputLength")
    x = n.x if lengths else reshape(one_sequence(n), [1, -1])
    dropped = apply("Equal", x, n.get("blank", 0))
    if n.get("merge_repeated", True):
        dropped = apply("Or", dropped, apply("Equal", x, concat([cut(x, 1, 0, 1) - 1, cut(x, 1, 0, -1)], 1)))
    kept = apply("Not", dropped)
    if lengths is None:
        # An empty result is one -1.
        is_empty = apply("Equal", reduce("Sum", cast(kept, np.int64), [1], True), 0)
        x, kept = concat([x, n.graph.constant([[-1]], x.dtype)], 1), concat([kept, is_empty], 1)
        return unsqueeze(apply("Compress", x, reshape(kept, [-1]), shape=[None]), [1])
    kept = apply("And", kept, _within(lengths, size_of(x, 1)))
    counts = apply("CumSum", cast(kept, np.int64), np.int64(1))
    # What is dropped goes to one more column.
    padding = arrays.full(n.graph, [size_of(x, 0), size_of(x, 1) + 1], n.get("padding_value", 0), x.dtype)
    packed = apply("ScatterElements", padding, apply("Where", kept, counts - 1, size_of(x, 1)), x, axis=1)
    return cut(packed, 1, 0, -1), cast(cut(counts, 1, -1), x.dtype)


@rule("gather_tree", takes="Ids Parents")
def _gather_tree(n: Node) -> Value:
    def step(beams: Value, ids: Value, parents: Value) -> tuple[Value, Value]:
        return apply("GatherElements", parents, beams, axis=1), apply("GatherElements", ids, beams, axis=1)

    ids = n["Ids"]
    beams = arrays.expand(arange(size_of(ids, 2), ids.dtype), arrays.sizes_of(ids, 1))
    return scan(step, [beams], [ids, n["Parents"]], backwards=True)[1]

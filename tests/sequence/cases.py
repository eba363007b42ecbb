"""Graphs whose types, values and gradients are compared with those of CNTK 2.7.

Running this file under CNTK 2.7, which has Python 3.6, prints the contents of cases.json.
"""

import json
import re

import numpy as np

import cntk as C

S = C.sequence
LENGTHS = (4, 2, 5)


def numbers(*shape):
    return np.random.RandomState(shape or 0).uniform(-1, 1, shape).round(2)


class Inputs:
    """Makes input variables and keeps their data."""

    def __init__(self, dtype):
        self.dtype, self.feeds = dtype, {}

    def given(self, sequences, gradient=False, axis="time"):
        shape = np.shape(sequences[0])[1:]
        variable = S.input_variable(shape, self.dtype, gradient, sequence_axis=C.Axis(axis))
        self.feeds[variable] = [np.array(frames, self.dtype) for frames in sequences]
        return variable

    def sequence(self, shape=(2,), lengths=LENGTHS, axis="time"):
        return self.given([numbers(n, *shape) + len(self.feeds) / 8 for n in lengths], True, axis)

    def batch(self, data, gradient=True):
        variable = C.input_variable(np.shape(data)[1:], self.dtype, gradient)
        self.feeds[variable] = np.array(data, self.dtype)
        return variable

    def flags(self):
        return self.given([[1, 0, 0, 1], [0, 1], [0, 2, 0, 1, 0]])

    def parameter(self, *shape):
        return C.parameter(init=numbers(*shape).astype(self.dtype))

    def classes(self, sequences):
        return self.given([np.eye(4)[tokens] for tokens in sequences])


def loop(v, delay, initial=None, step=1):
    x, earlier = v.sequence(), C.placeholder()
    state = C.tanh(x + 0.5 * delay(earlier, initial, step))
    return state.replace_placeholders({earlier: state.output})


def ctc(v, delay):
    tokens = [[0, 0, 1, 1, 1, 2, 2, 2], [2, 2, 2, 2, 2], [1, 1, 1]]
    marks = [[2, 1, 2, 1, 1, 2, 1, 1], [2, 1, 1, 2, 1], [2, 1, 1]]
    labels = v.given([np.eye(4)[tokens[i]] * np.array(marks[i])[:, None] for i in range(3)])
    return C.forward_backward(C.labels_to_graph(labels), v.sequence((4,), (8, 5, 3)), 3, delay)


def edits(v, *options):
    heard = v.classes([[0, 0, 1, 3, 3, 2], [1, 2, 3], [3, 3, 0, 1, 2, 2, 0]])
    said = v.classes([[0, 1, 1, 2, 0, 3], [2, 3, 1], [0, 1, 2, 3, 3, 3, 1]])
    return C.edit_distance_error(heard, said, *options)


def ranking(v, criterion, gradient):
    scores = v.batch([[0.1], [0.7], [0.7], [-1], [2], [1], [3], [0.5], [0.2]], gradient)
    gains = v.batch([[7], [3], [1], [0], [3], [1], [1], [0], [0]], False)
    return criterion(scores, gains, v.batch([[1], [1], [1], [1], [5], [5], [5], [1], [1]], False))


def hierarchy(v, part):
    C.cntk_py.reset_random_seed(0)
    x, label = v.batch(numbers(3, 2)), v.batch([[0], [6], [4]], False)
    with C.default_options(dtype=v.dtype):
        of_label, of_groups, of_all = C.hierarchical_softmax_layer(x, label, 7)
    return [of_label, of_groups, C.splice(*of_all)][part]


def nce(v, duplicates):
    labels = v.batch(np.eye(6)[[1, 4, 1]], False)
    return C.nce_loss(
        v.parameter(6, 2), v.parameter(6, 1), v.batch(numbers(3, 2)), labels, np.arange(6.0) + 1, 3, duplicates, 7
    )


def converted_stack(v, kind, size, layers, bidirectional):
    stack = C.optimized_rnnstack(v.sequence(), v.parameter(size, 2), 2, layers, bidirectional, kind)
    return C.combine([C.misc.convert_optimized_rnnstack(stack).output])


def scatter_back(v):
    flags = v.flags()
    return S.scatter(S.gather(v.sequence(), flags), flags)


def repack(v):
    x = v.sequence()
    return C.to_sequence_like(C.exp(S.unpack(x, 0, True)), x)


def scatter_last(v):
    x = v.sequence()
    return S.scatter(S.last(x), S.is_first(x))


CASES = {
    "first": lambda v: S.first(v.sequence()),
    "last": lambda v: S.last(v.sequence((2, 3))),
    "last of scalars": lambda v: S.last(v.sequence(())),
    "is_first": lambda v: S.is_first(v.flags()),
    "is_last": lambda v: S.is_last(v.flags()),
    "slice tail": lambda v: S.slice(v.sequence(), 1, 0),
    "slice head": lambda v: S.slice(v.sequence(), 0, -1),
    "slice beyond the end": lambda v: S.slice(v.sequence(), 1, 4),
    "slice from the end": lambda v: S.slice(v.sequence(), -3, -1),
    "slice one": lambda v: S.slice(v.sequence(), -2, -1),
    "slice of a slice": lambda v: S.slice(S.slice(v.sequence(), 1, 0), 0, 2),
    "where": lambda v: S.where(v.flags()),
    "where fractions": lambda v: S.where(v.given([[0.5, 0.25, 0.5, 2.5, 0], [1, -1, 1, 1], [0.1] * 21, [1 / 3] * 7])),
    "gather": lambda v: S.gather(v.sequence(), v.flags()),
    "gather declared": lambda v: S.gather(v.sequence(), v.flags(), (2, -3)),
    "gather across axes": lambda v: S.gather(v.sequence(axis="other"), v.flags()),
    "scatter": scatter_back,
    "scatter one": scatter_last,
    "broadcast_as": lambda v: S.broadcast_as(v.batch(numbers(3, 2)), v.flags()),
    "reduce_sum": lambda v: S.reduce_sum(v.sequence((2, 3))),
    "reduce_max": lambda v: S.reduce_max(v.sequence() - 2),
    "reduce_max ties": lambda v: S.reduce_max(v.given([[1, 3, 3], [2]], True)),
    "softmax": lambda v: S.softmax(v.sequence()),
    "unpack": lambda v: S.unpack(v.sequence(), -7, True),
    "unpack mask": lambda v: C.combine([S.unpack(v.flags(), 0).outputs[1]]),
    "to_sequence": lambda v: C.to_sequence(v.batch(numbers(2, 3, 2))),
    "to_sequence lengths": lambda v: C.to_sequence(v.batch(numbers(2, 3, 2)), v.batch([1, 3], False)),
    "to_sequence_like": repack,
    "to_batch": lambda v: C.to_batch(v.parameter(3, 2)) * v.batch(numbers(3, 1)),
    "to_batch alone": lambda v: C.to_batch(v.parameter(3, 2)),
    "unpack_batch": lambda v: C.unpack_batch(v.batch(numbers(3, 2))),
    "ctc": lambda v: ctc(v, -1),
    "ctc delay 0": lambda v: ctc(v, 0),
    "ctc delay 1": lambda v: ctc(v, 1),
    "ctc delay 3": lambda v: ctc(v, 3),
    "ctc delay 30": lambda v: ctc(v, 30),
    "edit distance": edits,
    "edit distance penalties": lambda v: edits(v, 3, 1, 0.5),
    "edit distance free deletions": lambda v: edits(v, 1, 0, 1),
    "edit distance squashed": lambda v: edits(v, 1, 1, 1, True, [3]),
    "lambda_rank": lambda v: 2 * ranking(v, C.lambda_rank, True),
    "ndcg_at_1": lambda v: ranking(v, C.ndcg_at_1, False),
    "hierarchy label": lambda v: hierarchy(v, 0),
    "hierarchy groups": lambda v: hierarchy(v, 1),
    "hierarchy all": lambda v: hierarchy(v, 2),
    "converted lstm": lambda v: converted_stack(v, "lstm", 112, 2, True),
    "converted rnnTanh": lambda v: converted_stack(v, "rnnTanh", 12, 2, False),
    "converted rnnReLU": lambda v: converted_stack(v, "rnnReLU", 12, 1, True),
    "nce": lambda v: nce(v, True),
    "nce without duplicates": lambda v: nce(v, False),
}
INITIAL_STATES = {
    "a number": lambda v: 0.25,
    "a parameter": lambda v: v.parameter(2),
    "a narrow parameter": lambda v: v.parameter(1),
    "a batch": lambda v: v.batch(numbers(3, 2)),
    "a sequence": lambda v: v.sequence(lengths=(3, 1, 4), axis="other"),
}


def add_delays(delay, start, step):
    title = "{} by {} from {}".format(delay.__name__, step, start)  # noqa: UP032
    CASES[title] = lambda v: delay(v.sequence(), INITIAL_STATES[start](v), step)
    CASES["loop of " + title] = lambda v: loop(v, delay, INITIAL_STATES[start](v), step)


for kind in (S.past_value, S.future_value):
    for state in INITIAL_STATES:
        for offset in (1, 3):
            add_delays(kind, state, offset)


def listed(value):
    parts = value if isinstance(value, list) else [value]
    return [float(format(number, ".5g")) for part in parts for number in np.ravel(part)]


def build(name, dtype=np.float32):
    inputs = Inputs(dtype)
    f = CASES[name](inputs)
    return f, {variable: data for variable, data in inputs.feeds.items() if variable in f.arguments}


def observe(name, dtype=np.float32):
    """A case's type, its values, and the gradients of its inputs and parameters for a loss that weights the values."""
    f, feeds = build(name, dtype)
    axes = [re.sub(r"(Input|Block|Plus)\d+.*", "", axis.name) for axis in f.output.dynamic_axes]
    value = f.eval(feeds)
    found = {"type": [f.root_function.op_name, list(f.output.shape), axes[1:], len(axes)], "value": listed(value)}
    found["lengths"] = [len(frames) for frames in value] if len(axes) == 2 else []
    found["gradients"] = []
    # Built anew, so that a random op starts its stream again.
    f, feeds = build(name, dtype)
    wrt = [variable for variable in list(feeds) + list(f.parameters) if variable.needs_gradient]
    if wrt:
        loss = C.sin(f) if f.output.dynamic_axes or f.output.shape else f
        gradients = loss.grad(feeds, wrt)
        found["gradients"] = [listed(gradients[variable] if len(wrt) > 1 else gradients) for variable in wrt]
    return found


if __name__ == "__main__":
    lines = [json.dumps(name) + ": " + json.dumps(observe(name), separators=(",", ":")) for name in CASES]
    print("{\n" + ",\n".join(lines) + "\n}")

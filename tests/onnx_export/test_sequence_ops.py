"""Sequence ops and recurrences in ONNX Runtime against our own runtime. The padding that they get is NaN."""

import numpy as np
import pytest

import cntk as C
from cntk._onnx_export.options import Options
from cntk.ops._reductions import reduce_elements
from tests.onnx_export.agreement import (
    FREE,
    assert_agrees,
    assert_agrees_on,
    batch,
    on,
    ops_of,
    sequence,
    static,
    table,
    weight,
)

S, L = C.sequence, C.layers
DELAYS = (S.past_value, S.future_value)
RANGES = [(0, 1), (-1, 0), (1, 2), (-2, -1), (1, 0), (0, -2), (0, 3), (-3, 0), (1, -1), (1, 3), (-3, -1), (-30, 2)]


def some(x):
    """A condition that holds on the first frame and on some others."""
    return C.element_or(C.greater(C.reduce_sum(x), 0), S.is_first(x))


def loop(x, step, delay=S.past_value, initial=0, offset=1):
    state = C.placeholder(x.shape, x.dynamic_axes)
    result = step(delay(state, initial, offset), x)
    return result.replace_placeholders({state: result.output})


def mixing(state, x):
    return C.sin(state * 2 + x)


def attention():
    keys, queries = L.Recurrence(L.GRU(3))(sequence(2, axis="source")), sequence(3)
    attend = L.AttentionModel(2)
    return loop(queries, lambda state, x: C.tanh(attend(keys, state) + x))


def unfolded():
    x = sequence(2)
    until = lambda state: C.greater(C.reduce_sum(state), 1.5)  # noqa: E731
    return L.UnfoldFrom(lambda state: state + 0.2, until, length_increase=1.5)(S.last(x), x)


test_sequence_ops = table(
    delays=on(
        lambda: (sequence(2, 3), batch(3), sequence(3, axis="other")),
        *(lambda x, a, b, f=f, n=n: f(x, 0.5, n) + f(x, a, n) * f(x, b, min(n, 2)) for f in DELAYS for n in (1, 2, 20)),
        lambda x, a, b: S.future_value(b, weight(2, 3)),
    ),
    slices=on(lambda: sequence(2), *(lambda x, span=span: S.slice(x, *span) for span in RANGES), S.is_first, S.is_last),
    whole=on(
        lambda: sequence(FREE, 2),
        S.reduce_sum,
        S.reduce_max,
        S.softmax,
        S.last,
        S.future_value,
        lambda x: S.unpack(x, 7).outputs[0],
        lambda x: S.unpack(x, 7).outputs[1],
        lambda x: S.broadcast_as(S.first(x), x),
    ),
    reduced_by_the_primitive=on(
        lambda: sequence(2),
        *(
            lambda x, kind=kind: reduce_elements(x, kind, x.dynamic_axes[1])
            for kind in ("Sum", "Mean", "Max", "Min", "Prod", "LogSum", "Argmax", "Argmin")
        ),
    ),
    conditions=on(
        lambda: sequence(2),
        lambda x: S.where(some(x)),
        lambda x: S.where(C.reduce_sum(abs(x)) * 3),
        lambda x: S.last(L.Recurrence(C.plus, go_backwards=True)(S.gather(x, some(x)))),
        lambda x: (lambda flags: S.scatter(C.exp(S.gather(x, flags)), flags))(some(x) * 2),
    ),
    packing=on(
        lambda: (batch(4, 2), sequence(2)),
        lambda x, _: C.to_sequence(x),
        lambda x, _: S.last(C.to_sequence(x, C.floor(C.reduce_max(x) * 4 + 2))),
        lambda _, y: C.to_sequence_like(C.exp(S.unpack(y, 0, True)), y),
        lambda x, _: C.to_batch(C.unpack_batch(x) * 2),
        lambda x, _: C.unpack_batch(x),
    ),
    batch_from_static=lambda: C.to_batch(static(3, 2)) + 1,
    window=lambda: list(L.PastValueWindow(3, axis=-2)(sequence(2)).outputs),
)

test_loops = table(
    offsets=on(
        lambda: (sequence(2), batch(2), sequence(2, axis="other")),
        *(
            lambda x, *starts, f=f, n=n, at=at: loop(x, mixing, f, starts[at], n)
            for f in DELAYS
            for n, at in ((1, 0), (3, 0), (2, 1))
        ),
    ),
    captured=on(
        lambda: (sequence(2), batch(2)),
        lambda x, y: loop(x, lambda state, x: C.sin(state + y) * x),
        lambda x, y: loop(
            x, lambda state, x: C.gather(weight(5, 2), C.reshape(C.floor(C.reduce_max(x + state / 9) + 2), ()))
        ),
        lambda x, y: L.Fold(C.element_max, initial_state=-1)(x),
    ),
    free=lambda: L.Recurrence(C.plus, True)(sequence(FREE, 2)),
    projected=lambda: L.Recurrence(L.LSTM(2, 4), True)(sequence(3)),
    both_states=lambda: list(L.Recurrence(L.LSTM(2), return_full_state=True)(sequence(3)).outputs),
    first_memory=lambda: S.first(L.Recurrence(L.LSTM(2), return_full_state=True)(sequence(3)).outputs[1]),
    attention=attention,
    unfolded=unfolded,
)


def split_lstm(x):
    """An LSTM with a matrix for each gate, as C# programs build it."""

    weights = [(weight(3, 2) * k, weight(2) * k, weight(2, 2)) for k in (1, 2, 3, 4)]

    def step(h, c, x):
        i, f, g, o = (C.times(x, w) + b + C.times(h, r) for w, b, r in weights)
        c = C.sigmoid(f) * c + C.tanh(g) * C.sigmoid(i)
        return C.sigmoid(o) * C.tanh(c), c

    return L.Recurrence(step)(x)


def encoder_decoder(x):
    folded = L.Fold(L.LSTM(2), True, return_full_state=True)(x)
    whole = L.Recurrence(L.LSTM(2), return_full_state=True)(x)
    y = sequence(3, axis="other")
    return [L.RecurrenceFrom(L.LSTM(2))(*encoder.outputs, y) for encoder in (folded, whole)]


def stack(kind, computed=False):
    def build(x):
        weights = C.parameter((C.InferredDimension, 1), init=C.uniform(1))
        result = C.optimized_rnnstack(x, weights, 2, 2, kind != "rnnTanh", kind)
        return C.optimized_rnnstack(x, weights * 0.5, 2, 2, True, kind) if computed else result

    return build


CELLS = {
    "lstm": ("LSTM", lambda x: L.Recurrence(L.LSTM(2, init_bias=0.3))(x)),
    "peepholes": (
        "LSTM",
        lambda x: L.Recurrence(L.LSTM(2, use_peepholes=True, enable_self_stabilization=True), True)(x),
    ),
    "from_state": ("LSTM", lambda x: L.RecurrenceFrom(L.LSTM(2, activation=C.relu), True)(batch(2), batch(2), x)),
    "encoder_decoder": ("LSTM", encoder_decoder),
    "split": ("LSTM", split_lstm),
    "gru": ("GRU", lambda x: L.Fold(L.GRU(2, init_bias=0.3), True, initial_state=0.2)(x)),
    "converted_gru": ("GRU", lambda x: C.misc.convert_optimized_rnnstack(stack("gru")(x))),
    "rnn": ("RNN", lambda x: L.Recurrence(L.RNNStep(2, init_bias=0.1))(x)),
    "no_input_weights": ("RNN", lambda x: loop(x, lambda h, x: C.tanh(C.times(h, weight(3, 3)) + x))),
    "lstm_stack": ("LSTM", stack("lstm")),
    "gru_stack": ("GRU", stack("gru", computed=True)),
    "tanh_stack": ("RNN", stack("rnnTanh")),
    "relu_stack": ("RNN", stack("rnnReLU")),
}


@pytest.mark.parametrize("name", CELLS)
def test_standard_cells_become_their_own_nodes(name):
    op, build = CELLS[name]
    graph = build(sequence(3))
    assert ops_of(graph).keys() & {"LSTM", "GRU", "RNN", "Scan"} == {op}
    assert_agrees(graph)


def test_the_weights_of_a_stabilized_cell_are_constants():
    graph = CELLS["peepholes"][1](S.input_variable(3))
    assert ops_of(graph, classic=True) == {"LSTM": 1, "Reshape": 1}


def test_a_cell_that_only_looks_standard_is_scanned():
    w, r = weight(3, 2), weight(2, 2)

    def step(h, x):
        z = C.sigmoid(C.times(x, w) + C.times(h, r))
        return (0.5 - z) * C.tanh(C.times(x, w) + C.times(h * z, r)) + z * h

    graph = L.Recurrence(step)(sequence(3))
    assert "Scan" in ops_of(graph)
    assert_agrees(graph, ways=[(Options(), (2,))])


def test_sequences_of_one_frame_and_thirds_that_add_up():
    x = S.input_variable(1)
    graph = [S.last(x), S.future_value(x, 9, 2), S.where(x), L.Fold(L.LSTM(2), True)(x)]
    assert_agrees_on(graph, {x: [[[2]], np.full((6, 1), 1 / 3), [[1], [-1], [0], [2.5]]]}, lengths=True)


def test_first_and_last_are_slices():
    assert ops_of(S.last(S.input_variable(2)), classic=True) == {"Slice": 1, "Reshape": 1}

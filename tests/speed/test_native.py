"""Native code against the interpreter. Each test also makes sure that native code is what ran."""

import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk._lower.lowering import lower
from cntk._native import workspace
from cntk._native.threads import backend
from cntk._native.workspace import Workspace
from cntk._runtime.paths import on_path
from cntk.layers import (
    GRU,
    LSTM,
    AttentionModel,
    BatchNormalization,
    Dense,
    Recurrence,
    RecurrenceFrom,
    RNNStep,
    Sequential,
)
from tests.helpers import assert_close, native_calls, noise, on_both_paths


@pytest.fixture
def native_runs(monkeypatch):
    runs, run = [], Workspace.run
    monkeypatch.setattr(Workspace, "run", lambda workspace: runs.append(workspace) or run(workspace))
    return runs


def values_and_gradients(z, feeds):
    wrt = [leaf for leaf in z.inputs if leaf.needs_gradient]
    weighted = z * noise(*z.shape) + z * z
    return on_both_paths(lambda: (z.eval(feeds), weighted.grad(feeds, wrt)))


CELLS = {
    "lstm": lambda: LSTM(7),
    "wide": lambda: LSTM(64),
    "peepholes": lambda: LSTM(5, cell_shape=19, use_peepholes=True, enable_self_stabilization=True),
    "gru": lambda: GRU(33),
    "rnn": lambda: RNNStep(4, activation=C.softplus),
    "running_maximum": lambda: C.element_max,
}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_cells(native_runs, cell, backwards):
    x = C.sequence.input_variable(3, needs_gradient=True)
    z = Recurrence(CELLS[cell](), go_backwards=backwards, initial_state=0.1)(x)
    values_and_gradients(z, {x: [noise(length, 3) for length in (4, 9, 1, 9, 2, 5, 6, 3)]})
    assert len(native_runs) == 2


def test_initial_states_get_their_gradient(native_runs):
    x, h = C.sequence.input_variable(3), C.input_variable(4, needs_gradient=True)
    z = RecurrenceFrom(LSTM(4))(h, C.parameter(init=noise(4)), x)
    values_and_gradients(z, {x: [noise(2, 3), noise(5, 3), noise(3, 3)], h: noise(3, 4)})
    assert native_runs


def test_attention_over_sources_of_changing_length(native_runs):
    source = C.sequence.input_variable(5, needs_gradient=True, sequence_axis=C.Axis("source"))
    x, attend, cell = C.sequence.input_variable(3), AttentionModel(6), GRU(4)

    @C.Function
    def decode(frames, memory):
        return Recurrence(lambda h, frame: cell(h, C.splice(frame, attend(memory, h))))(frames)

    z = decode(x, source)
    for lengths in (2, 7), (19, 3):
        values_and_gradients(z, {x: [noise(3, 3), noise(4, 3)], source: [noise(n, 5) for n in lengths]})
    assert len(native_runs) == 4


def test_threads_share_the_lanes(monkeypatch, three_threads):
    made, make = [], workspace.LaneCounts
    monkeypatch.setattr(workspace, "LaneCounts", lambda *given: made.append(make(*given)) or made[-1])
    x = C.sequence.input_variable(3)
    z = Recurrence(LSTM(64, use_peepholes=True))(x)
    values_and_gradients(z, {x: [noise(length, 3) for length in range(10, 30, 3)] * 2})
    assert {counts.shares for counts in made if counts.count > 1} == {3 if backend().parallel else 1}


def test_state_is_carried_between_minibatches():
    x, whole = C.sequence.input_variable(3), [noise(5, 3), noise(8, 3)]
    z = Recurrence(LSTM(4))(x)

    def in_two_parts():
        first = z.eval(([whole[0][:2], whole[1][:6]], [True, True]))
        rest = z.eval(([whole[0][2:], whole[1][6:]], [False, False]))
        return [np.concatenate(parts) for parts in zip(first, rest, strict=True)]

    assert_close(on_both_paths(in_two_parts), z.eval(whole))


@pytest.mark.parametrize("lengths", [(5,), (1, 1, 1), (3, 3), (4, 2)])
@pytest.mark.parametrize("backwards", [False, True])
def test_rows_that_are_in_order_already(native_runs, lengths, backwards):
    x, h = C.sequence.input_variable(4, needs_gradient=True), C.input_variable(4, needs_gradient=True)
    z = RecurrenceFrom(lambda h, frame: C.tanh(h * frame + frame), go_backwards=backwards)(h, x)
    frames = np.split(noise(sum(lengths), 4), np.cumsum(lengths)[:-1])
    values_and_gradients(z, {x: frames, h: noise(len(lengths), 4)})
    assert len(native_runs) == 2


def test_a_loop_among_kernels(native_runs):
    x, h = C.sequence.input_variable(3, needs_gradient=True), C.input_variable(4, needs_gradient=True)
    z = C.reduce_prod(RecurrenceFrom(LSTM(4))(h, h, C.reduce_prod(x) + x))
    values_and_gradients(z, {x: [noise(2, 3), noise(5, 3), noise(3, 3)], h: noise(3, 4)})
    assert len(native_runs) == 2
    on_both_paths(
        lambda: [z.eval({x: ([noise(2, 3)], [begins]), h: noise(1, 4)}) for begins in (True, False)], native=True
    )


S = C.sequence
MOVES = {
    "first": S.first,
    "last": S.last,
    "sum": S.reduce_sum,
    "max": S.reduce_max,
    "softmax": S.softmax,
    "broadcast": lambda x: S.broadcast_as(S.last(x), x) * x,
    "past": lambda x: S.past_value(x, S.last(x), 3),
    "future": lambda x: S.future_value(x, C.parameter(init=noise(3)), 2),
    "unpack": lambda x: C.reduce_sum(C.tanh(S.unpack(x, 0.5, True)), 0),
    "self_attention": lambda x: C.softmax(C.times_transpose(x, C.tanh(S.last(x)))) * x,
    "centred": lambda x: x - C.reduce_mean(x, C.Axis.all_axes()),
}


@pytest.mark.parametrize("move", MOVES)
def test_ops_that_move_rows(native_runs, move):
    x = S.input_variable(3, needs_gradient=True)
    z, frames = MOVES[move](x), [noise(length, 3) for length in (4, 1, 2)]
    frames[0][2] = frames[0][0]
    values_and_gradients(z, {x: frames})
    frames[0][1], frames[2][0, 0] = (np.nan, np.inf, -np.inf), 0
    on_both_paths(lambda: z.eval(frames))
    assert len(native_runs) == 3


def test_the_last_of_sparse_labels_reads_only_its_own_score():
    labels, scores = S.input_variable(3, is_sparse=True), C.input_variable(3)
    feeds = {labels: C.Value.one_hot([[0, 1]], 3), scores: np.float32([[-np.inf, 2, 3]])}
    z = C.cross_entropy_with_softmax(scores, S.last(labels))
    assert np.isfinite(on_both_paths(lambda: z.eval(feeds), native=True)).all()


def test_a_long_delay_goes_on_from_short_pieces_and_from_other_paths():
    x, whole = S.input_variable(2), [noise(6, 2), noise(6, 2) * 2]
    z, pieces = Recurrence(GRU(2))(S.past_value(x, 0.5, 3)), []
    for at, path in enumerate(["native", "native", "tuned", "native", "interpreter", "native"]):
        with on_path(path):
            pieces.append(z.eval(([each[at : at + 1] for each in whole], [at == 0] * 2)))
    assert_close(list(np.concatenate(pieces, 1)), z.eval(whole))


def trained(build, feeds, learner=lambda parameters: C.momentum_sgd(parameters, 0.05, 0.5)):
    """Compare the weights, statistics, stream offsets and results after three steps of copies of one model."""
    original = build()

    def train():
        z = original.clone("clone")
        feed = dict(zip(z.arguments, feeds, strict=True))
        trainer = C.Trainer(z, (C.reduce_sum(C.tanh(z) * noise(*z.shape)), None), learner(z.parameters))
        for _ in range(3):
            trainer.train_minibatch(feed)
        dropouts = C.logging.depth_first_search(z, lambda node: getattr(node, "op_name", "") == "Dropout", depth=-1)
        offsets = [node.attributes["rngOffset"] for node in dropouts]
        return [leaf.value for leaf in (*z.parameters, *z.constants)], offsets, z.eval(feed)

    with native_calls() as calls:
        on_both_paths(train, 2e-4)
    assert len(calls) >= 7


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (5, {}),
        (1, {}),
        (4, {"map_rank": 1, "normalization_time_constant": 0}),
        (3, {"normalization_time_constant": -1}),
    ],
)
def test_batch_normalization(rows, options):
    layers = [Dense((3, 2), bias=False), BatchNormalization(**options), Dense(2)]
    trained(lambda: Sequential(layers)(C.input_variable(4)), [noise(rows, 4)])


@pytest.mark.parametrize("seeded", [{"seed": 5}, {}])
@pytest.mark.parametrize("shape", [(5,), (2, 3, 2)])
def test_dropout_draws_the_masks_of_the_kernel(seeded, shape):
    def build():
        x = C.dropout(S.input_variable(shape) * C.parameter(init=noise(*shape)), 0.3, **seeded)
        z = Recurrence(lambda h, frame: C.dropout(C.tanh(h + frame), 0.4, **seeded), go_backwards=True)(x)
        return C.dropout(S.first(z), 0.2, **seeded)

    trained(build, [[noise(length, *shape) for length in (2, 5, 3)]])


def test_masks_that_are_drawn_ahead_depend_on_the_offset_alone():
    x = C.input_variable(1001, needs_gradient=True)
    z = C.dropout(x, 0.5)
    attrs = next(step.attrs for step in lower(z.outputs).steps if step.op == "Dropout")
    for rows in 1, 1, 1, 2, 2, 2, 2, 2, 2, 1:
        seed, offset, data = attrs["rngSeed"], attrs["rngOffset"], np.ones((rows, 1001), np.float32)
        levels = np.random.PCG64(seed).advance(offset).random_raw(data.size).view(np.uint16)[: data.size]
        assert_close(z.grad(data).ravel(), 2.0 * (levels >= 2**15))


@pytest.mark.parametrize(("is_sparse", "is_tied"), [(True, False), (True, True), (False, False)])
def test_embeddings(is_sparse, is_tied):
    def build():
        x, y = (S.input_variable(9, is_sparse=is_sparse) for _ in range(2))
        z = x @ (table := C.parameter(init=noise(9, 4))) * (y @ table)
        return C.times_transpose(z, table) if is_tied else z

    words = scipy.sparse.csr_matrix(np.where(np.abs(noise(6, 9)) > 0.8, noise(6, 9), 0))
    trained(build, [[words[:4], words[4:]], [words[2:], words[:2] * 0]])


@pytest.mark.parametrize(("rows", "inner", "columns"), [(30, 300, 37), (290, 9, 70)])
def test_products_of_many_blocks_and_of_each_lane(native_runs, rows, inner, columns):
    x, w = C.input_variable(inner, needs_gradient=True), C.parameter(init=noise(inner, columns) / inner)
    h = C.reshape(C.times_transpose(C.tanh(x @ w), w * 2), (3, -1))
    values_and_gradients(C.times(h, C.swapaxes(h)) / rows, {x: noise(rows, inner)})
    assert len(native_runs) == 2


def test_copies_of_weights_follow_every_kind_of_change(native_runs):
    x, frames, weight = C.sequence.input_variable(256), [noise(3, 256)], C.parameter(init=noise(256, 256) / 16)
    fed, h = C.input_variable((256, 256), dynamic_axes=[]), C.placeholder(256, x.dynamic_axes)
    z = C.tanh(C.times(h, weight) + C.times(h, fed) + x)
    z.replace_placeholder(C.sequence.past_value(z).output)
    trainer, feeds = C.Trainer(z, C.reduce_sum(z), C.sgd([weight], 0.01)), {x: frames, fed: noise(256, 256) / 20}
    changes = [
        lambda: trainer.train_minibatch(feeds),
        lambda: weight.set_value(weight.value.T),
        lambda: C.assign(weight, -weight).eval(),
        lambda: np.negative(feeds[fed], out=feeds[fed]),
    ]
    seen = [on_both_paths(lambda: z.eval(feeds))]
    for change in changes:
        change()
        seen.append(on_both_paths(lambda: z.eval(feeds)))
        assert not np.allclose(*seen[-2:])
    assert len(set(native_runs)) == 3, "the trainer, the assignment and all evaluations have one workspace each"


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (7, 70), (13, 256)])
def test_a_whole_network(native_runs, rows, width):
    x, y = C.input_variable(9, needs_gradient=True), C.input_variable(5)
    z = Sequential([Dense(width, C.relu), C.layers.LayerNormalization(), Dense(5)])(x / 2)
    feeds = {x: noise(rows, 9), y: np.abs(noise(rows, 5))}
    values_and_gradients(C.cross_entropy_with_softmax(z, y) + C.classification_error(z, y), feeds)
    assert len(native_runs) == 2


@pytest.mark.parametrize("op", [C.exp, C.log, C.tanh, C.sigmoid, C.sqrt, C.elu, C.softplus, C.reciprocal])
def test_functions_are_accurate_over_the_whole_range(native_runs, op):
    sizes = np.concatenate([np.geomspace(1e-36, 1e37, 500), np.linspace(0, 110, 500), [np.inf, np.nan]])
    data = np.concatenate([sizes, -sizes]).astype(np.float32)[None]
    f = op(C.input_variable(data.size))
    with on_path("interpreter"):
        want = f.eval(data)
    with on_path("native"):
        np.testing.assert_allclose(f.eval(data), want, rtol=1e-5, atol=1e-37)
    assert native_runs


def test_results_and_pending_passes_outlive_later_calls(native_runs):
    x = C.input_variable(3, needs_gradient=True)
    z = Sequential([Dense(4, C.tanh), Dense(2)])(x)
    wrt, seed = [x, *z.parameters], {z.output: noise(5, 2)}

    def interleaved():
        passes = [z.forward({x: noise(5, 3) * scale}, keep_for_backward=[z.output]) for scale in (1, 2)]
        later = [z.grad({x: noise(5, 3) * scale}, wrt) for scale in (3, 4, 5)]
        return later, [(values, z.backward(state, seed, wrt)) for state, values in passes * 2]

    on_both_paths(interleaved)
    assert len(native_runs) == 5
    assert len(set(native_runs)) < 5, "a workspace is used again"


@pytest.mark.parametrize("layer", [C.tanh, Recurrence(C.plus)])
def test_the_first_call_is_native(native_runs, layer):
    with on_path("auto"):
        layer(C.sequence.input_variable(2)).eval([noise(3, 2)])
    assert native_runs


def test_a_system_that_forbids_generated_code_stays_on_the_tuned_path(native_runs, no_executable_memory):
    with on_path("native"), pytest.warns(UserWarning, match="no executable memory"):
        assert_close(C.tanh(C.input_variable(2)).eval(noise(1, 2)), np.tanh(noise(1, 2)))
    assert not native_runs


def test_a_fixed_table_that_is_transposed_takes_sparse_data():
    def build():
        x = S.input_variable(9, is_sparse=True)
        return C.times_transpose(x, C.constant(noise(4, 9))) @ C.parameter(init=noise(4, 2))

    words = scipy.sparse.csr_matrix(np.where(np.abs(noise(6, 9)) > 0.8, noise(6, 9), 0))
    trained(build, [[words[:4], words[4:]]])

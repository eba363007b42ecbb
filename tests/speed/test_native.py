"""Native code against the interpreter. Each test also makes sure that native code is what ran."""

import numpy as np
import pytest

import cntk as C
from cntk._native import region
from cntk._runtime import native
from cntk._runtime.paths import on_path
from cntk.layers import GRU, LSTM, AttentionModel, Dense, Recurrence, RecurrenceFrom, RNNStep, Sequential
from tests.helpers import assert_close, noise, on_both_paths


@pytest.fixture
def native_runs(monkeypatch):
    runs, forward = [], region.Region.forward

    def counted(self, *arguments):
        result = forward(self, *arguments)
        runs.append(result.workspace.counts)
        return result

    monkeypatch.setattr(region.Region, "forward", counted)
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


def test_threads_share_the_lanes(native_runs, three_threads):
    x = C.sequence.input_variable(3)
    z = Recurrence(LSTM(64, use_peepholes=True))(x)
    values_and_gradients(z, {x: [noise(length, 3) for length in range(10, 30, 3)] * 2})
    assert native_runs[0].shares == (3 if native.backend(3).parallel else 1)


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
    assert len(set(native_runs)) == 2, "one workspace for the trainer, and one for all evaluations"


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

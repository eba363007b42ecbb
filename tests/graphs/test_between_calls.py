"""What users may do between calls, which no path may notice or miss."""

import numpy as np
import pytest

import cntk as C
from cntk._runtime.paths import on_path
from cntk.layers import GRU, LSTM, BatchNormalization, Convolution2D, Dense, Recurrence, Sequential
from tests.helpers import assert_close, noise


def by_hand(x):
    state = C.placeholder(x.shape, x.dynamic_axes)
    new = C.tanh(x + C.sequence.past_value(state, C.parameter(init=noise(3))) * x)
    return new.replace_placeholders({state: new.output})


MODELS = {
    "dense": (lambda: Sequential([Dense(4, C.relu), Dense(3)])(C.input_variable(3)), (5, 3)),
    "loss": (lambda: (lambda x: C.cross_entropy_with_softmax(Dense(3)(x), x))(C.input_variable(3)), (5, 3)),
    "image": (
        lambda: Sequential([Convolution2D(3, 2), BatchNormalization(map_rank=1), C.relu, Dense(2)])(
            C.input_variable((1, 4, 4))
        ),
        (5, 1, 4, 4),
    ),
    "lstm": (lambda: Recurrence(LSTM(4))(C.sequence.input_variable(3)), (2, 4, 3)),
    "gru": (lambda: Recurrence(GRU(4))(C.sequence.input_variable(3)), (2, 4, 3)),
    "by hand": (lambda: by_hand(C.sequence.input_variable(3)), (2, 4, 3)),
}


@pytest.fixture(params=[(name, path) for name in MODELS for path in ("interpreter", "tuned", "native")], ids="-".join)
def case(request):
    name, path = request.param
    make, shape = MODELS[name]
    with on_path(path):
        yield make(), noise(*shape)


def forward(model, data):
    state, values = model.forward(data, model.outputs, model.outputs)
    root = {model.output: np.cos(np.asarray(values[model.output]))}
    return lambda: model.backward(state, root, model.parameters)


def test_backward_twice_and_after_another_forward(case):
    model, data = case
    backward = forward(model, data)
    first = backward()
    forward(model, np.sin(data[1:]))()
    assert_close(backward(), first)


@pytest.mark.parametrize("wrap", [np.asarray, list])
def test_the_caller_reuses_its_array_before_going_backward(case, wrap):
    model, data = case
    expected, backward = forward(model, data)(), forward(model, wrap(data))
    data[...] = 7
    assert_close(backward(), expected)


def test_data_is_not_written_to_and_results_are_the_callers(case):
    model, data = case
    first = model.eval(data)
    kept = np.array(first)
    forward(model, data * 2)()
    model.eval(data * 3)
    assert_close(data, noise(*data.shape))
    assert_close(np.array(first), kept)


def test_new_values_of_parameters_and_constants_count(case):
    model, data = case
    before = np.array(model.eval(data))
    for leaf in (*model.parameters, *(constant for constant in model.constants if constant.name)):
        leaf.value = np.asarray(leaf.value * 0.5 + 0.25)
        with on_path("interpreter"):
            expected = model.clone("clone").eval(data)
        assert_close(model.eval(data), expected, 1e-4)
    assert np.abs(np.array(model.eval(data)) - before).max() > 0.01


@pytest.mark.parametrize("name", ["lstm", "gru", "by hand"])
@pytest.mark.parametrize("paths", [("tuned", "native"), ("native", "tuned"), ("interpreter", "native")])
def test_a_sequence_goes_on_through_one_reused_array_and_a_change_of_path(name, paths):
    model, data = MODELS[name][0](), noise(2, 4, 3)
    whole, window = np.array(model.eval(data)), data[:, :2].copy()
    with on_path(paths[0]):
        model.eval((window, [True, True]))
    window[...] = data[:, 2:]
    with on_path(paths[1]):
        assert_close(np.array(model.eval((window, [False, False]))), whole[:, 2:])

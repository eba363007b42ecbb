"""Functions and variables in pickles and deep copies."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk.layers import LSTM, AttentionModel, BatchNormalization, Dense, Dropout, ForwardDeclaration, Recurrence
from tests.helpers import Scaled, Serialized, assert_close, noise


@pytest.fixture(params=["pickle", "deepcopy"])
def copied(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda value: pickle.loads(pickle.dumps(value))


def attending(x):
    attention, cell = AttentionModel(2), LSTM(3)
    keys, state = C.sequence.slice(x, 1, 0), ForwardDeclaration()
    before = C.sequence.past_value(state)
    state.resolve_to(result := cell(before, before, C.splice(x, attention(keys, before))).outputs[0])
    return C.combine([result])


MODELS = {
    "layers": lambda x: Dense(2)(BatchNormalization()(Dropout(0.5)(Dense(4, C.relu)(x)))),
    "loop": lambda x: Recurrence(LSTM(2), go_backwards=True)(x),
    "attention": attending,
    "selection": lambda x: Recurrence(C.plus)(C.sequence.gather(x, C.sequence.is_first(x))),
    "primitive": lambda x: C.times(x, C.parameter((3, 2), C.he_normal())).root_function,
    "user function": lambda x: Dense(2)(C.user_function(Scaled(-x, 3))),
    "serialized user function": lambda x: C.user_function(Serialized(x, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_copy_computes_the_same_from_its_own_input(name, copied):
    x, data = C.sequence.input_variable(3), [noise(4, 3), noise(2, 3)]
    model = MODELS[name](x)
    expected = model.eval({x: data})
    feeds, twin = copied(({x: data}, model))
    assert x not in feeds
    assert_close(twin.eval(feeds), expected)


def test_a_copy_keeps_names_and_what_users_have_set(copied):
    x = C.input_variable(3, name="x")
    model = C.combine([Dense(2, name="head")(x)], name="net")
    model.labels, model.output.unit, model.custom_attributes["epoch"], x.feeds = ["a", "b"], "volt", 3, model
    twin = copied(model)
    assert (twin.name, twin.uid, twin.labels, twin.output.unit) == ("net", model.uid, ["a", "b"], "volt")
    assert (twin.custom_attributes, twin.x.feeds.outputs) == ({"epoch": 3}, twin.outputs)
    assert_close(twin.head.W.value, model.head.W.value)


def test_what_was_shared_is_still_shared_and_trains_apart(copied):
    x, y = C.input_variable(3), C.input_variable(2)
    z = Dense(2, init=0)(x)
    both = C.combine([z, C.squared_error(z, y)])
    x2, y2, z2, output, both2, weight = copied([x, y, z, both.outputs[1], both, z.W])
    assert (both2.outputs, both2.arguments, z2.W) == ((z2.output, output), (x2, y2), weight)
    C.Trainer(z2, output, C.sgd([weight], 0.5)).train_minibatch({x2: noise(1, 3), y2: noise(1, 2)})
    assert_close([weight.value, z.W.value], [noise(1, 3).T @ noise(1, 2), np.zeros((3, 2))])


def test_two_loads_of_one_file_stay_apart(copied, tmp_path):
    x = C.input_variable(1)
    (x * C.parameter(1, 2)).save(tmp_path / "model")
    first, second = (C.load_model(tmp_path / "model") for _ in range(2))
    second.parameters[0].value = np.float32([5])
    total = copied(first + second)
    assert total.eval(dict.fromkeys(total.arguments, np.float32([[1]]))).item() == 7


def test_a_layer_that_has_yet_to_learn_its_shapes(copied):
    layer, x = Recurrence(LSTM(2)) >> Dense(4), C.sequence.input_variable(3)
    twin = copied(layer)
    assert_close(twin(x).eval([noise(4, 3)]), layer(x).eval([noise(4, 3)]))


def test_a_user_function_comes_back_as_itself(copied):
    user = Scaled(C.sequence.input_variable(1), 3)
    twin, model = copied((user, C.user_function(user)))
    twin.factor = 4
    assert model.eval([np.ones((1, 1), np.float32)])[0].item() == 4


def test_a_used_parameter_takes_a_new_value(copied):
    weight = C.parameter(2, 1)
    C.square(weight).eval()
    twin = copied(weight)
    twin.value = np.float32([2, 3])
    assert_close([C.square(twin).eval(), C.square(weight).eval()], [[4, 9], [1, 1]])


def test_weights_from_read_only_memory_can_be_written():
    buffers = []
    data = pickle.dumps(C.parameter(2, np.float32([1, 2])), 5, buffer_callback=buffers.append)
    weight = pickle.loads(data, buffers=[bytes(buffer) for buffer in buffers])
    weight.value *= 2
    assert_close(C.negate(weight).eval(), [-2, -4])


def test_a_shallow_copy_shares_the_graph():
    model = Dense(2)(C.input_variable(3))
    assert (copy.copy(model).outputs, copy.copy(model.W)) == (model.outputs, model.W)


def test_a_deep_graph_needs_no_deep_stack(copied):
    model = C.constant(0)
    for _ in range(1500):
        model = C.negate(model)
    assert len(C.logging.graph.depth_first_search(copied(model), lambda node: True)) == 1501


def test_the_example_scores_a_folder_in_other_processes(tmp_path):
    model = Dense(3, init=np.eye(3, dtype=np.float32))(C.input_variable(3))
    model.save(tmp_path / "model")
    (tmp_path / "a.csv").write_text("0,0,1\n1,0,0\n")
    (tmp_path / "b.csv").write_text("0,1,0\n")
    command = [sys.executable, Path(__file__).parents[2] / "examples/score_folder.py", tmp_path / "model", tmp_path]
    assert subprocess.check_output(command, text=True).splitlines() == ["a.csv 2 0", "b.csv 1"]

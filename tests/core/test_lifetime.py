"""A dropped model is freed at once, without the cycle collector, and no part that is still held goes with it."""

import gc
import weakref

import numpy as np
import pytest

import cntk as C
from cntk.layers import GRU, LSTM, BatchNormalization, Dense, Dropout, Fold, ForwardDeclaration, Recurrence, Sequential
from tests.helpers import assert_close, noise


@pytest.fixture(autouse=True)
def _no_collector():
    gc.disable()
    yield
    gc.enable()


def running_sum(x):
    declared = ForwardDeclaration()
    total = C.plus(C.sequence.past_value(declared, name="before"), x * C.parameter(3, 1), name="total")
    declared.resolve_to(total)
    return total


def nested_loops(x):
    inner = Recurrence(GRU(3))(x)
    return Recurrence(LSTM(2, enable_self_stabilization=True), go_backwards=True)(running_sum(inner))


class Same(C.ops.functions.UserFunction):
    def __init__(self, x, name=""):
        super().__init__([x], name=name)

    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return None, argument

    def backward(self, state, root_gradients):
        return root_gradients

    @staticmethod
    def deserialize(inputs, name, state):
        return Same(inputs[0], name)


MODELS = {
    "user function": lambda x: C.user_function(Same(Dense(2)(x))),
    "layers": lambda x: Sequential([Dense(4, C.relu), BatchNormalization(), Dropout(0.5, seed=1), Dense(2)])(x),
    "loop": running_sum,
    "lstm": lambda x: Fold(LSTM(4))(x),
    "loops": nested_loops,
}


def searched(model, path):
    C.logging.graph.depth_first_search(model, lambda node: True, -1)
    return model


def loaded(model, path):
    model.save(path)
    return C.load_model(path)


def evaluated(model, path):
    model.eval([noise(4, 3)])
    return model


def trained(model, path):
    C.Trainer(model, C.reduce_sum(model), C.adam(model.parameters, 0.1, 0.9)).train_minibatch([noise(4, 3)])
    return model


def cloned(model, path):
    return model.clone("clone")


@pytest.mark.parametrize("use", [searched, cloned, loaded, evaluated, trained])
@pytest.mark.parametrize("name", MODELS)
def test_the_weights_go_with_the_model(name, use, tmp_path):
    model = use(MODELS[name](C.sequence.input_variable(3)), tmp_path / "model")
    weights = [weakref.ref(parameter.get_value()) for parameter in model.parameters]
    assert all(weight() is not None for weight in weights)
    del model
    assert [weight() for weight in weights] == [None] * len(weights)


@pytest.mark.parametrize("use", [cloned, loaded])
@pytest.mark.parametrize("part", [lambda op: op, lambda op: op.output, lambda op: op.inputs[0]])
def test_any_part_of_a_loop_keeps_the_whole(use, part, tmp_path):
    kept = part(use(running_sum(C.sequence.input_variable(3)), tmp_path / "model").find_by_name("before"))
    total = C.combine([kept]).find_by_name("total")
    assert_close(total.eval([noise(4, 3)]), [np.cumsum(noise(4, 3), 0)])


def test_an_output_is_one_object_and_keeps_its_attributes():
    model = -running_sum(C.sequence.input_variable(3))
    model.find_by_name("before").output.note = "kept"
    assert model.find_by_name("before").output.note == "kept"
    assert model.find_by_name("before").inputs[0] is model.root_function.inputs[0]


def test_a_long_chain_is_freed_without_recursion():
    x = first = C.input_variable(1)
    for _ in range(5000):
        x = C.negate(x)
    first = weakref.ref(first)
    del x
    assert first() is None

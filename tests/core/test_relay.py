"""Users' functions and assignments between parts of native code, against the interpreter."""

import numpy as np
import pytest

import cntk as C
from cntk._runtime.paths import on_path
from cntk._runtime.runner import Runner
from cntk.layers import Dense
from cntk.ops.functions import UserFunction
from tests.helpers import noise, on_both_paths


class Product(UserFunction):
    """Gives the product and the sum of two operands, and spoils what it was given."""

    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, np.float32, self.inputs[0].dynamic_axes) for _ in range(2)]

    def forward(self, arguments, outputs, device=None, outputs_to_retain=None):
        a, b = map(np.array, arguments)
        outputs.update(zip(self.outputs, (a * b, a + b), strict=True))
        arguments[0][0][...] = np.nan
        return a, b

    def backward(self, state, roots, variables):
        (a, b), (of_product, of_sum) = state, (np.array(roots[output]) for output in self.outputs)
        for operand, other in zip(self.inputs, (b, a), strict=True):
            variables[operand] = of_product * other + of_sum


class FirstItem(UserFunction):
    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, np.float32, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return None, argument[:1]


def product(a, b):
    return C.user_function(Product([a, b])).outputs


def twice_with_shared_weights(x, layer):
    first, second = product(layer(x), x)
    return layer(product(layer(first), C.tanh(second))[0]) * x


def with_an_assignment(x, layer):
    return layer(x) * C.assign(C.constant(0, 3), layer.b * 2) + product(x, layer(x))[1]


@pytest.mark.parametrize("build", [twice_with_shared_weights, with_an_assignment, lambda x, f: product(f(x), x)[0]])
@pytest.mark.parametrize("declare", [C.input_variable, C.sequence.input_variable])
def test_values_gradients_and_training(build, declare, monkeypatch):
    def compute():
        x = declare(3, needs_gradient=True)
        z = C.combine([build(x, Dense(3, C.sigmoid, init=noise(3, 3), init_bias=noise(3)))])
        data = noise(4, 3) if declare is C.input_variable else list(noise(2, 4, 3))
        results = [z.eval(data), *z.grad({x: data}, [x, *z.parameters]).values()]
        C.Trainer(z, C.reduce_sum(z * z), C.sgd(z.parameters, 0.5)).train_minibatch({x: data})
        return results + [each.value for each in (*z.parameters, *z.constants)]

    on_both_paths(compute, native=True)
    monkeypatch.setattr(Runner, "_load_kernels", None)
    with on_path("native"):
        compute()


def test_assignments_read_the_values_from_before_the_pass(monkeypatch):
    monkeypatch.setattr(Runner, "_load_kernels", None)
    a, b = C.parameter(init=np.float32([1])), C.parameter(init=np.float32([2]))
    with on_path("native"):
        C.combine([C.assign(a, b), C.assign(b, a)]).eval()
    assert (a.value.item(), b.value.item()) == (2, 1)


def test_a_regrouped_batch_may_stand_beside_the_old_one_but_not_meet_it():
    x, data = C.input_variable(2), noise(3, 2)
    first = C.user_function(FirstItem([x]))
    with on_path("native"):
        assert [len(rows) for rows in C.combine([-first, -x]).eval(data).values()] == [1, 3]
        with pytest.raises(ValueError, match=r"has 1 items for .* but 3"):
            (first + x).eval(data)


def test_sequences_made_from_a_static_tensor_run_natively():
    x, lengths = C.input_variable((3, 4, 2), dynamic_axes=[], needs_gradient=True), C.input_variable(())
    frames = C.to_sequence(C.to_batch(x), lengths)
    z = C.unpack_batch(C.layers.Fold(C.layers.GRU(5))(frames)) * noise(3, 5)
    feed = {x: noise(3, 4, 2), lengths: np.float32([4, 1, 2])}
    assert on_both_paths(lambda: z.eval(feed), native=True).shape == (3, 5)
    gradient = on_both_paths(lambda: z.grad(feed, [x]), native=True)
    assert (np.abs(gradient).sum(-1) > 0).sum(-1).tolist() == [4, 1, 2]

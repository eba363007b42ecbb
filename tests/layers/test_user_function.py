import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk.ops.functions import UserFunction
from tests.helpers import assert_close, noise, on_both_paths


def each(function, *data):
    """Apply a NumPy function to arrays, or to each sequence of lists of them."""
    return [function(*parts) for parts in zip(*data, strict=True)] if isinstance(data[0], list) else function(*data)


class Like(UserFunction):
    """An op whose output has its first operand's type."""

    def __init__(self, *operands, name=""):
        super().__init__(list(operands), name=name)

    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]


class Tanh(Like):
    def forward(self, argument, device=None, outputs_to_retain=None):
        result = each(np.tanh, argument)
        return result, result

    def backward(self, state, root_gradients):
        return each(lambda y, gradient: gradient * (1 - y * y), state, root_gradients)


class Scale(Like):
    def __init__(self, x, factor, name=""):
        super().__init__(x, name=name)
        self.factor, self.backward_calls = factor, 0

    def forward(self, argument, device=None, outputs_to_retain=None):
        argument *= self.factor
        return None, argument

    def backward(self, state, root_gradients):
        self.backward_calls += 1
        return root_gradients * self.factor

    def clone(self, cloned_inputs):
        return Scale(cloned_inputs[0], self.factor, self.name)

    def serialize(self):
        return {"factor": self.factor}

    @staticmethod
    def deserialize(inputs, name, state):
        return Scale(inputs[0], state["factor"], name)


class SumAndProduct(Like):
    def infer_outputs(self):
        return super().infer_outputs() + super().infer_outputs()

    def forward(self, arguments, outputs, device=None, outputs_to_retain=None):
        outputs.update(zip(self.outputs, (np.add(*arguments), np.multiply(*arguments)), strict=True))
        return arguments

    def backward(self, state, root_gradients, variables):
        of_sum, of_product = (root_gradients[output] for output in self.outputs)
        for operand, other in zip(self.inputs, state[::-1], strict=True):
            if operand in variables:
                variables[operand] = of_sum + of_product * other


def value_and_gradients(model, feeds):
    gradients, value = model.grad(feeds, [*feeds, *model.parameters], [model])
    return [value, *gradients.values()]


def test_in_a_loop_each_step_keeps_its_own_state():
    x, mix = C.sequence.input_variable(2, needs_gradient=True), C.layers.Dense(2)
    feeds = {x: [noise(2, 2), noise(5, 2), noise(1, 2)]}
    ours = C.layers.Recurrence(lambda h, x: C.user_function(Tanh(mix(h + x))))(x)
    plain = C.layers.Recurrence(lambda h, x: C.tanh(mix(h + x)))(x)
    assert_close(on_both_paths(lambda: value_and_gradients(ours, feeds)), value_and_gradients(plain, feeds))


def test_several_inputs_and_outputs():
    x, y = (C.input_variable(3, needs_gradient=True) for _ in range(2))
    total, product = C.user_function(SumAndProduct(x, y)).outputs
    feeds = {x: noise(2, 3), y: noise(3, 2).T.copy()}
    assert_close(value_and_gradients(total * product, feeds), value_and_gradients((x + y) * (x * y), feeds))
    assert_close(C.combine(product).grad(feeds, [x]), feeds[y])


def test_the_op_works_on_copies():
    x, data = C.input_variable(3), noise(2, 3)
    assert_close((C.user_function(Scale(x, 2)) + x).eval(data), 3 * noise(2, 3))
    assert_close(data, noise(2, 3))


def test_backward_runs_though_no_parameter_lies_behind_it():
    x, bias = C.input_variable(3, needs_gradient=True), C.parameter(3)
    op = Scale(x, 2)
    (C.user_function(op) + bias).grad({x: noise(2, 3)}, [bias])
    assert op.backward_calls == 1


def test_backward_is_not_needed_where_no_gradient_goes():
    class Flip(Like):
        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, argument[:, ::-1]

    x, weight = C.input_variable(3), C.parameter(3)
    assert_close((C.user_function(Flip(Flip(x))) * weight).grad({x: noise(1, 3)}, [weight]), noise(1, 3)[0])
    with pytest.raises(RuntimeError, match="does not define backward"):
        C.user_function(Flip(x * weight)).grad({x: noise(1, 3)}, [weight])


def test_it_is_cloned_saved_and_found_like_any_op(tmp_path):
    model = C.layers.Sequential([lambda x: C.user_function(Scale(x, 3, "triple")), C.negate])(C.input_variable(2))
    model.clone("clone").save(tmp_path / "user.model")
    loaded = C.load_model(tmp_path / "user.model")
    assert_close(loaded.eval(noise(1, 2)), -3 * noise(1, 2))
    assert_close(loaded.triple.clone("share").eval(noise(1, 2)), 3 * noise(1, 2))
    assert loaded.triple.serialize()["state"] == {"factor": 3}


def test_sparse_data_arrives_as_csr():
    class Count(UserFunction):
        def infer_outputs(self):
            return [C.output_variable(1, np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, argument.getnnz(1)[:, None].astype(np.float32)

    model = C.user_function(Count([C.input_variable(3, is_sparse=True)]))
    assert_close(model.eval(scipy.sparse.csr_matrix(np.float32([[1, 0, 2], [0, 0, 0]]))), np.array([[2], [0]]))


def test_native_values_can_change_the_batch_size():
    class Halves(UserFunction):
        def infer_outputs(self):
            return [C.output_variable(2, np.float32, [C.Axis.default_batch_axis()])]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return argument.shape, C.cntk_py.Value(argument.data().as_shape((argument.shape()[0] * 2, 2)))

        def backward(self, state, root_gradients):
            return C.cntk_py.Value(root_gradients.data.as_shape(state))

    x = C.input_variable(4, needs_gradient=True)
    gradient, value = (model := C.user_function(Halves([x], as_numpy=False)) * [1, 2]).grad(noise(3, 4), [x], [model])
    assert_close([value, gradient], [noise(3, 4).reshape(6, 2) * [1, 2], np.tile([1, 2], (3, 2))])


class Positive(Like):
    def forward(self, argument, device=None, outputs_to_retain=None):
        return None, [steps[steps[:, 0] > 0] for steps in argument]


def test_sequences_change_length_only_on_an_axis_of_their_own():
    class OnNewAxis(Positive):
        def infer_outputs(self):
            return [C.output_variable(1, np.float32, [C.Axis.default_batch_axis(), C.Axis("kept")])]

    x, data = C.sequence.input_variable(1), [np.float32([[1], [-2], [3]]), np.float32([[4]])]
    assert_close(C.sequence.reduce_sum(C.user_function(OnNewAxis(x))).eval(data), np.array([[4], [4]]))
    with pytest.raises(RuntimeError, match=r"lengths \[2, 1\] on an axis that has \[3, 1\]"):
        C.user_function(Positive(x)).eval(data)


def test_an_output_size_may_depend_on_the_data():
    class Distinct(UserFunction):
        def infer_outputs(self):
            return [C.output_variable(C.FreeDimension, np.float32, self.inputs[0].dynamic_axes, needs_gradient=False)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, np.unique(argument)[None]

    model = C.reduce_mean(C.user_function(Distinct([C.input_variable(3)])))
    assert [model.eval(np.float32([row])).item() for row in ([1, 1, 3], [1, 2, 6])] == [2, 3]


@pytest.mark.parametrize(
    ("method", "body", "words"),
    [
        ("infer_outputs", lambda self: self.missing, "Faulty.infer_outputs .* AttributeError"),
        ("infer_outputs", lambda self: None, "list of cntk.output_variable"),
        ("forward", lambda self, *given: 1 / 0, "Faulty.forward .* ZeroDivisionError"),
        ("forward", lambda self, x, *rest: x, "a state and a result"),
        ("forward", lambda self, x, *rest: (None, x[:, :2]), r"shape \(2, 2\) does not fit"),
        ("backward", lambda self, state, gradient: gradient[:1], r"gradient of shape \(1, 3\)"),
    ],
)
def test_mistakes_are_named(method, body, words):
    faulty, x = type("Faulty", (Tanh,), {method: body}), C.input_variable(3, needs_gradient=True)
    with pytest.raises(RuntimeError, match=words):
        C.user_function(faulty(x)).grad(noise(2, 3))


def test_in_a_loop_over_a_free_size():
    x = C.sequence.input_variable(C.FreeDimension)
    ours = C.layers.Recurrence(lambda h, x: C.user_function(Tanh(h + x)))(x)
    plain = C.layers.Recurrence(lambda h, x: C.tanh(h + x))(x)
    for size in (2, 3):
        assert_close(ours.eval([noise(4, size)]), plain.eval([noise(4, size)]))

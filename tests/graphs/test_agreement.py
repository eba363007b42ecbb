"""Operands that share their dynamic axes but not their rows."""

import numpy as np
import pytest

import cntk as C
from cntk._runtime.paths import on_path
from tests.helpers import assert_close, noise


@pytest.fixture(autouse=True, params=["interpreter", "tuned", "native"])
def path(request):
    with on_path(request.param):
        yield


def summed_in_a_loop(a, b):
    state = C.placeholder(a.shape, a.dynamic_axes)
    total = C.tanh(C.sequence.past_value(state) + a) + b
    return total.replace_placeholders({state: total.output})


JOINS = [
    C.plus,
    C.splice,
    C.times_transpose,
    C.cross_entropy_with_softmax,
    C.classification_error,
    lambda a, b: C.element_select(a, a, b),
]


@pytest.mark.parametrize("join", [*JOINS, summed_in_a_loop])
@pytest.mark.parametrize("flags", [[[1, 0, 0], [1, 1, 0]], [[1, 0, 0], [0, 1, 0]]])
def test_selections_on_one_axis_must_have_equal_lengths(join, flags):
    x, first, second = C.sequence.input_variable(2), C.sequence.input_variable(1), C.sequence.input_variable(1)
    joined = join(*(C.sequence.gather(x, wanted, (1, -1)) for wanted in (first, second)))
    feed = {x: noise(2, 3, 2), first: np.float32([[1, 1, 0], [0, 0, 1]])[..., None]}
    assert [len(one) for one in joined.eval({**feed, second: feed[first][:, ::-1]})] == [2, 1]
    with pytest.raises(ValueError, match=r"share a sequence axis.*\[2, 1\]"):
        joined.eval({**feed, second: np.float32(flags)[..., None]})


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("end", [C.sequence.first, C.sequence.last, C.sequence.reduce_sum])
@pytest.mark.parametrize(("sequences", "items"), [(3, 1), (1, 3), (3, 2)])
def test_a_batch_must_have_an_item_for_each_sequence(join, end, sequences, items):
    x, y = C.sequence.input_variable(2), C.input_variable(2)
    with pytest.raises(
        ValueError, match=rf"has ({sequences} items .* but {items}|{items} items .* but {sequences}) for"
    ):
        join(C.tanh(end(x)), y).eval({x: noise(sequences, 4, 2), y: noise(items, 2)})


def test_batches_that_never_meet_row_by_row_may_differ():
    x, y = C.sequence.input_variable(2), C.input_variable(2)
    centred = C.sequence.last(x) - C.reduce_mean(y, C.Axis.default_batch_axis())
    assert_close(centred.eval({x: noise(3, 4, 2), y: noise(5, 2)}), noise(3, 4, 2)[:, -1] - noise(5, 2).mean(0))


def test_a_batch_made_from_a_tensor_is_compared_too():
    y = C.input_variable(2)
    with pytest.raises(ValueError, match=r"1 items .* but 3"):
        (C.to_batch(C.constant(noise(1, 2))) + y).eval({y: noise(3, 2)})


def test_a_batch_that_a_user_function_regrouped_is_compared_too():
    class FirstItem(C.ops.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable((2,), np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, argument[:1]

    y = C.input_variable(2)
    with pytest.raises(ValueError, match=r"1 items .* but 3"):
        (C.user_function(FirstItem([y])) + y).eval({y: noise(3, 2)})

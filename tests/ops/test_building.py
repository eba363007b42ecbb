"""What ops build, what they refuse, and how they behave beyond values and gradients."""

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise, on_both_paths

BATCH, FREE = C.Axis.default_batch_axis(), C.FreeDimension


def outline(function):
    """The ops of a graph in the order of a walk from its root, with the inside of each block in brackets."""
    seen = set()

    def walk(node):
        if node.uid not in seen:
            seen.add(node.uid)
            yield node.op_name + (f"[{' '.join(walk(node.block_root))}]" if node.is_block else "")
            for operand in node.inputs:
                yield from walk(operand.owner) if operand.is_output else ()

    return " ".join(walk(function.root_function))


SUM = "ReduceElements[MultiAxisReduce[ReduceElements]]"
DIVIDE = "ElementDivide[ElementTimes Reciprocal]"


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (C.softmax, "Softmax"),
        (lambda x: C.softmax(x, 0), f"Softmax[{DIVIDE} Exp Minus ReduceElements ReduceElements]"),
        (C.leaky_relu, "LeakyReLU[Select Less ElementTimes]"),
        (C.ceil, "Negate Floor Negate"),
        (C.reduce_sum, "ReduceElements[ReduceElements]"),
        (lambda x: C.reduce_sum(x, 0), SUM),
        (lambda x: C.reduce_l1(x, 0, False), f"ReduceL1[Reshape {SUM} Abs]"),
        (lambda x: C.top_k(x, 1, 0), "TopK[Combine TransposeAxes TopK TransposeAxes TransposeAxes]"),
        (lambda x: C.cross_entropy_with_softmax(x, x), "CrossEntropyWithSoftmax[Minus ReduceElements TransposeTimes]"),
        (lambda x: C.classification_error(x, x), "ClassificationError[Minus TransposeTimes Hardmax]"),
    ],
)
def test_ops_are_made_of_the_primitives_that_saved_models_have(build, expected):
    assert outline(build(C.input_variable((2, 3)))) == expected


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda x: x + C.input_variable(4), RuntimeError, r"\(2, 3\) and \(4,\)"),
        (lambda x: C.splice([x, x]), TypeError, "one by one"),
        (lambda x: C.sum(), RuntimeError, "at least one"),
        (lambda x: C.cast(x, np.int32), ValueError, "int32"),
        (lambda x: C.reduce_sum(x, 2), ValueError, "no axis 2"),
        (lambda x: C.reduce_sum(x, -3), ValueError, r"no axis -3 in shape \(2, 3\)"),
        (lambda x: C.reduce_sum(x, []), RuntimeError, "at least one"),
        (lambda x: C.reduce_sum(noise(2), BATCH), RuntimeError, "no batch axis"),
        (lambda x: C.reduce_sum(x, C.Axis.default_dynamic_axis()), ValueError, "sequence.reduce_sum"),
        (lambda x: C.softmax(x, BATCH), RuntimeError, "static axis"),
        (lambda x: C.squeeze(x, 0), RuntimeError, "size 1"),
        (lambda x: C.flatten(x, 3), RuntimeError, "no axis 3"),
        (lambda x: C.transpose(x, 1), TypeError, "swapaxes"),
        (lambda x: C.transpose(x, (1, 1)), ValueError, "not a permutation"),
        (lambda x: C.transpose(x, (0,)), ValueError, "2 axes"),
        (lambda x: x[:, 2:2], RuntimeError, "2:2 is empty"),
        (lambda x: C.pad(x, [(1, 1)]), RuntimeError, "2 pairs"),
        (lambda x: C.pad(x, [(2, 0), (0, 0)], C.REFLECT_PAD), RuntimeError, "too short"),
        (lambda x: C.pad(x, [(0, 0), (-1, 0)]), ValueError, "-1"),
        (lambda x: C.top_k(x, 4), RuntimeError, "4 largest"),
        (lambda x: C.one_hot(x, 0), ValueError, "one class"),
        (C.eye_like, ValueError, "two static axes"),
        (lambda x: C.assign(C.parameter((2, 3)), x), ValueError, "dynamic axis"),
        (lambda x: C.assign(C.parameter(3), noise(2)), ValueError, r"\(2,\) cannot replace"),
        (lambda x: C.assign(C.parameter(3) + 1, noise(3)), ValueError, "parameter or a constant"),
        (lambda x: C.classification_error(x, x, topN=0), ValueError, "topN"),
        (lambda x: C.classification_error(x, x, topN=7), ValueError, "6 classes"),
        (lambda x: C.squared_error(x, C.sequence.input_variable(3)), RuntimeError, "dynamic axes"),
    ],
)
def test_mistakes_are_refused_when_the_op_is_built(build, error, words):
    with pytest.raises(error, match=words):
        build(C.input_variable((2, 3)))


@pytest.mark.parametrize("index", [3, -1, 1000000, np.nan])
def test_gather_names_an_index_that_is_out_of_range(index):
    with pytest.raises(ValueError, match=f"index {index} is outside an axis of size 3"):
        C.gather(noise(3, 2), [0, index]).eval()


def test_data_alone_is_computed_in_the_type_that_cntk_picks():
    doubles = np.ones(2)
    assert [op(doubles).dtype for op in (C.sigmoid, C.reduce_sum, C.square)] == [np.float32] * 3
    assert [C.floor(doubles).dtype, C.plus(doubles, 1).dtype] == [np.float64] * 2


def test_sizes_may_be_floats():
    assert C.reshape(C.input_variable(12 / 2), (6 / 2, 2)).shape == (3, 2)


@pytest.mark.parametrize(
    ("build", "twin"),
    [
        (lambda x: C.flatten(x, 1), lambda x: x),
        (lambda x: C.reduce_mean(x, 0, False), lambda x: x.mean(0)),
        (lambda x: C.pad(x, [(1, 0), (0, 2)], C.REFLECT_PAD), lambda x: np.pad(x, [(1, 0), (0, 2)], "reflect")),
        (lambda x: C.gather(x, [1], axis=1), lambda x: x[:, [1]]),
        (lambda x: C.combine(C.top_k(x, 2).outputs[0]), lambda x: -np.sort(-x)[:, :2]),
        (lambda x: C.squared_error(x, 1), lambda x: ((x - 1) ** 2).sum()),
    ],
)
def test_free_sizes_are_bound_anew_on_each_call(build, twin):
    function = build(C.input_variable((FREE, FREE)))
    for data in (noise(1, 2, 3), noise(1, 4, 5)):
        assert_close(function.eval(data)[0], twin(data[0]))


def test_index_ops_run_inside_a_recurrence():
    following, table = [2, 0, 3, 1], np.eye(4, dtype=np.float32)[[2, 0, 3, 1]]
    x, state = C.sequence.input_variable(()), C.placeholder(())
    before = C.sequence.past_value(state)
    step = (C.argmax(C.one_hot(before, 4, sparse_output=True) @ table) + C.gather(following, before)) / 2 + x
    step.replace_placeholders({state: step.output})
    assert_close(on_both_paths(lambda: step.eval([np.zeros(4, np.float32)])), [[2, 3, 1, 0]])


def test_assignments_land_together_after_the_pass():
    first, second = C.parameter(init=1.0), C.constant(2.0)
    total = first * 10 + second
    swap = C.combine(C.assign(first, second), C.assign(second, first), total, C.alias(first))
    assert [float(value) for value in swap.eval().values()] == [2, 1, 12, 1]
    assert (first.value, second.value, total.eval()) == (2, 1, 21)


def test_an_assignment_waits_for_the_backward_pass():
    weight = C.parameter(init=3.0)
    loss = C.assign(weight, weight * weight)
    state, _ = loss.forward({}, keep_for_backward=loss.outputs)
    assert weight.value == 3
    assert loss.backward(state, {loss.output: np.float32(1)}, [weight])[weight] == 6
    assert weight.value == 9


def test_negative_samples_of_sequences_count_frames_step_by_step():
    x, y = C.sequence.input_variable(3), C.sequence.input_variable(3)
    units = np.eye(3, dtype=np.float32)
    feeds = {x: [units[[1, 0]], units[[2]]], y: [units[[0, 2]], units[[1]]]}
    assert_close(C.cosine_distance_with_negative_samples(x, y, 1, 1).eval(feeds), [[[0, 1], [0, 1]], [[0, 1]]])


def test_a_proxy_op_is_saved_but_not_run(tmp_path):
    C.custom_proxy_op("dsp", (5,), np.float32, C.input_variable(3)).save(tmp_path / "proxy.model")
    loaded = C.load_model(tmp_path / "proxy.model")
    assert (loaded.shape, loaded.root_function.attributes["customOp"]) == ((5,), "dsp")
    with pytest.raises(NotImplementedError, match=r"'dsp'.*left out"):
        loaded.eval(noise(1, 3))


def test_arguments_that_cntk_has_given_up_warn():
    with pytest.warns(DeprecationWarning, match="input_variable"):
        assert C.ops.input(3).is_input
    with pytest.warns(UserWarning, match="steepness=2"):
        assert_close(C.softsign(1, steepness=2).eval(), 0.5)

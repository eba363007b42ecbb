import json
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk import layers as L
from tests.helpers import assert_close, noise
from tests.layers.recorded_layers import MODELS, RECORDING, describe

RECORDED = json.loads(Path(RECORDING).read_text())


@pytest.mark.parametrize("title", MODELS)
def test_structure_initial_weights_and_values_are_those_of_2_7(title):
    got, want = describe(title), dict(RECORDED[title])
    assert_close(list(map(np.array, got.pop("values"))), list(map(np.array, want.pop("values"))), 1e-4)
    assert got == want


def test_a_layer_applied_twice_shares_its_parameters():
    layer, x = L.Dense(3), C.input_variable(3)
    assert layer(layer(x)).parameters == layer.parameters == (layer.W, layer.b)


def test_dense_starts_from_an_array():
    model = L.Dense(2, init=noise(3, 2), init_bias=noise(2))(C.input_variable(3))
    assert_close(model.eval(noise(4, 3)), noise(4, 3) @ noise(3, 2) + noise(2))


def test_an_embedding_may_be_a_matrix():
    model = L.Embedding((2, 4))(C.input_variable(5, is_sparse=True))
    assert_close(model.eval(C.Value.one_hot([3, 0], 5)), model.E.value[[3, 0]])


def test_an_initial_state_may_be_an_array():
    model = L.Fold(C.plus, initial_state=np.array([10, 20]))(C.sequence.input_variable(2))
    assert_close(model.eval([noise(3, 2)]), noise(3, 2).sum(0, keepdims=True) + np.array([10, 20]))


def test_dropout_keeps_the_given_share():
    x = C.input_variable(2000, needs_gradient=True)
    assert np.mean(L.Dropout(keep_prob=0.25)(x).grad({x: noise(1, 2000)}) > 0) == pytest.approx(0.25, abs=0.04)
    assert np.all(L.Dropout(keep_prob=1)(x).grad({x: noise(1, 2000)}) == 1)


def test_layers_without_a_cell_work_in_double_precision():
    with C.default_options(dtype=np.float64):
        model = (L.Stabilizer() >> L.PastValueWindow(2, -2))(C.sequence.input_variable(1))
    value, valid = model([np.array([[7.0]])])
    assert_close([value, valid], [np.array([[[7.0], [0]]]), np.array([[[1.0], [0]]])], 1e-9)


def test_rnn_unit_is_rnn_step_with_a_warning():
    with pytest.warns(DeprecationWarning, match="RNNStep"), C.default_options_for(L.RNNUnit, init=2):
        cell = L.RNNUnit(2)
    assert cell.root_function.op_name == "RNNStep"
    assert_close(cell.H.value, np.full((2, 2), 2))


def test_a_forward_declaration_closes_a_loop():
    x, total = C.sequence.input_variable(1), L.ForwardDeclaration()
    model = x + C.sequence.past_value(total)
    total.resolve_to(model)
    assert_close(model.eval([noise(4, 1)]), [noise(4, 1).cumsum(0)])


def test_types_make_inputs():
    axis = C.Axis("words")

    @C.Function
    def scaled(x: L.SequenceOver[axis][L.SparseTensor[np.float64, 3]], factor: L.ParameterTensor[np.float64, 1]):
        return x * factor

    x, factor = scaled.arguments
    assert (x.shape, x.dtype, x.is_sparse, x.dynamic_axes[1], factor.dynamic_axes) == ((3,), np.float64, True, axis, ())
    assert C.input_variable(**L.Sequence[L.SparseTensor[3]]).dtype == np.float32
    assert str(L.Sequence[float]) == "Sequence[float]"


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: L.Dense(2, input_rank=1, map_rank=1), ValueError, "not both"),
        (lambda: L.Dense(2, init=None), ValueError, "not None"),
        (lambda: L.Embedding(), ValueError, "shape"),
        (lambda: L.Embedding(2, weights=[[1]]), ValueError, "neither"),
        (lambda: L.Embedding(0)(C.input_variable(2)).E.value, ValueError, "size of zero"),
        (lambda: L.Dropout(), ValueError, "one of"),
        (lambda: L.Dropout(keep_prob=0), ValueError, "keep_prob"),
        (lambda: L.LSTM((2, 2)), ValueError, "vectors"),
        (lambda: L.GRU(2, 3), ValueError, "cell_shape"),
        (lambda: L.For(range(2), L.Dense(2)), ValueError, "lambda"),
        (lambda: L.Recurrence(L.Dense(2)), TypeError, "takes 1 arguments"),
        (lambda: L.Recurrence(L.LSTM(2), initial_state=(1, 2, 3)), TypeError, "2 states"),
        (lambda: L.UnfoldFrom(L.GRU(2)), TypeError, "generator"),
        (lambda: L.AttentionModel(2, 3), ValueError, "together"),
        (lambda: L.Sequence[L.Sequence[float]], TypeError, "steps of a sequence"),
    ],
)
def test_mistakes_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_layer_normalization_of_a_constant_sample_has_a_finite_gradient():
    x = C.input_variable(3, needs_gradient=True)
    model = L.LayerNormalization(epsilon=0.5)(x) * [1, 2, 6]
    assert_close(model.grad(np.ones((1, 3), np.float32)), np.array([[-4, -2, 6]]))

"""Infinities and NaN, as a diverged or masked model has them: every path gives the same."""

import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk._graph.primitive import PRIMITIVES
from cntk._native.formulas import FORMULAS
from cntk._runtime.kernels.elementwise import FUNCTIONS
from cntk.layers import GRU, LSTM, BatchNormalization, Convolution2D, Dense, MaxPooling, Recurrence, Sequential
from cntk.ops._build import apply
from tests.helpers import assert_close, noise, on_both_paths

ROWS = np.float32([[1, np.nan, 3], [-np.inf, -np.inf, -np.inf], [0, -np.inf, np.inf]])


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (C.argmax, [1, 0, 2]),
        (C.argmin, [1, 0, 1]),
        (C.hardmax, np.eye(3)[[1, 0, 2]]),
        (C.reduce_max, [np.nan, -np.inf, np.inf]),
        (C.reduce_log_sum_exp, [np.nan, -np.inf, np.inf]),
    ],
)
def test_all_paths_give_the_same(op, expected):
    assert_close(on_both_paths(lambda: op(C.input_variable(3)).eval(ROWS)), np.float32(expected))


@pytest.mark.parametrize("op", sorted(FORMULAS.keys() & FUNCTIONS.keys()))
def test_each_native_formula_at_the_edges(op):
    operands = [C.input_variable(1, needs_gradient=True) for _ in range(PRIMITIVES[op].arity)]
    edges = np.meshgrid(*[np.float32([np.nan, np.inf, -np.inf, 0, 2, -3])] * len(operands))
    z = apply(op, operands)
    feeds = {x: column.reshape(-1, 1) for x, column in zip(operands, edges, strict=True)}
    on_both_paths(lambda: z.eval(feeds))
    on_both_paths(lambda: z.grad(feeds, operands))


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"])
def test_a_function_keeps_its_digits_at_every_scale(name):
    sizes = np.float32(10 ** np.r_[np.linspace(-20, 38, 500), np.linspace(-1, 2, 500)])
    x = np.concatenate([sizes, -sizes, 1 - sizes])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(getattr(C, name)(C.input_variable(len(x))).eval([x])[0], expected, rtol=1e-6)


def test_powers_are_rounded_once():
    bases, exponents = np.float32([[-7, -1, 1e-40, 0.3, 2, 3, 10, 3e38]]).T, np.float32([-9, -0.5, 0, 1, 2, 3, 7, 70.1])
    with np.errstate(all="ignore"):
        expected = (bases.astype(np.float64) ** exponents).astype(np.float32)
    np.testing.assert_array_equal(C.pow(C.input_variable(1), exponents).eval(bases), expected)


LAYERS = {
    "dense": lambda: (Dense(4, C.relu), (3,)),
    "log_softmax": lambda: (lambda x: apply("LogSoftmax", [x]), (3,)),
    "lstm": lambda: (Recurrence(LSTM(4)), (3,)),
    "gru": lambda: (Recurrence(GRU(4)), (3,)),
    "rnnstack": lambda: (lambda x: C.optimized_rnnstack(x, C.parameter((-1, 3), C.normal(0.3)), 4, 1), (3,)),
    "sequence max": lambda: (C.sequence.reduce_max, (3,)),
    "images": lambda: (Sequential([Convolution2D(3, 16), BatchNormalization(map_rank=1), C.relu]), (16, 6, 6)),
    "pooling": lambda: (Sequential([Convolution2D(1, 2, C.relu), MaxPooling((2, 2), 2)]), (2, 4, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_bad_value_reaches_the_same_results_through_fused_layers(name):
    layer, shape = LAYERS[name]()
    z = layer(C.sequence.input_variable(shape))
    for bad in np.nan, np.inf, -np.inf:
        data = [noise(length, *shape) for length in (3, 4, 2)]
        data[0][1].flat[1] = bad
        assert np.isfinite(on_both_paths(lambda data=data: z.eval(data))[1]).all()


@pytest.mark.parametrize("sparse", [False, True])
def test_masked_scores_have_a_loss_with_sparse_labels_only(sparse):
    scores, labels = C.input_variable(3, needs_gradient=True), C.input_variable(3, is_sparse=sparse)
    loss, hot = C.cross_entropy_with_softmax(scores, labels), scipy.sparse.csr_matrix(np.float32([[1, 0, 0]] * 2))
    feeds = {scores: np.float32([[1, -np.inf, 2], [1, np.inf, 2]]), labels: hot}
    assert_close(
        on_both_paths(lambda: loss.eval(feeds)),
        [np.array([np.log1p(np.e)]), np.array([np.inf])] if sparse else np.full((2, 1), np.nan),
    )


def test_a_bad_label_spoils_the_error_on_every_path():
    scores, labels = C.input_variable(3), C.input_variable(3)
    feeds = {scores: np.float32([[3, 1, 2]] * 3), labels: np.float32([[1, np.nan, 0], [np.inf, 0, 0], [1, 0, 0]])}
    assert_close(
        on_both_paths(lambda: C.classification_error(scores, labels).eval(feeds)),
        np.float32([[np.nan], [-np.inf], [0]]),
    )

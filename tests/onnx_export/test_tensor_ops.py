"""Ops on samples: each family in ONNX Runtime against our own runtime."""

import numpy as np
import pytest

import cntk as C
from cntk._onnx_export.model import export
from cntk._onnx_export.options import Options
from cntk.ops._build import apply
from recntk.check import open_session
from recntk.models.graph_cases import case_for
from tests.helpers import noise
from tests.onnx_export.agreement import (
    FREE,
    assert_agrees,
    assert_agrees_on,
    batch,
    node_of,
    on,
    ops_of,
    sequence,
    static,
    table,
    weight,
)

UNARY = [
    C.negate, C.sigmoid, C.tanh, C.relu, C.exp, C.log, C.sqrt, C.floor, C.ceil, C.round, C.abs, C.reciprocal, C.sin,
    C.cos, C.tan, C.asin, C.acos, C.atan, C.sinh, C.cosh, C.asinh, C.atanh, C.elu, C.selu, C.leaky_relu, C.softplus,
    C.softsign, C.stop_gradient, C.straight_through_impl, C.zeros_like, C.ones_like, C.element_not, C.alias,
    lambda x: C.hard_sigmoid(x, 3, 0.5), lambda x: C.clip(x, -0.1, 0.2), lambda x: C.dropout(x, 0.5),
    lambda x: C.cast(x, np.float64), C.softmax, C.log_softmax, C.hardmax,
]  # fmt: skip
BINARY = [
    C.plus, C.minus, C.element_times, C.element_divide, C.log_add_exp, C.equal, C.not_equal, C.less, C.less_equal,
    C.greater, C.greater_equal, C.element_max, C.element_min, C.element_and, C.element_or, C.element_xor, C.param_relu,
    lambda a, b: C.pow(abs(a), b), lambda a, b: C.element_select(C.floor(a), a, b), lambda a, b: C.clip(a, b, 0.2),
]  # fmt: skip
REDUCTIONS = [
    C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_min, C.reduce_prod, C.reduce_log_sum_exp, C.reduce_l1,
    C.reduce_l2, C.reduce_sum_square,
]  # fmt: skip


def over(*axes, **details):
    return [lambda x, f=f, axis=axis: f(x, axis, **details) for f in REDUCTIONS for axis in axes]


def places(*axes):
    return [lambda x, f=f, axis=axis: f(x, axis) for f in (C.argmax, C.argmin) for axis in axes]


def indices(x, count):
    return C.floor((x + 0.5) * count)


test_elementwise = table(
    unary=on(lambda: sequence(2, 3), *UNARY),
    unary_scalars=on(static, *UNARY[:-2]),
    softmax_of_static=on(lambda: static(2, 2, 3), C.softmax, C.hardmax),
    unary_free=on(lambda: batch(FREE, 2), *UNARY),
    broadcast=on(lambda: (batch(2, 1, 3), batch(4, 1)), *BINARY),
    batch_over_sequence=on(lambda: (sequence(), batch(3)), *BINARY),
    static_and_dynamic=on(lambda: (weight(2, 3), sequence(3)), *BINARY),
)

test_products = table(
    weights=on(
        lambda: sequence(2, 3),
        lambda x: C.times(x, weight(3, 4)) + weight(4),
        lambda x: C.times(x, weight(2, 3, 4)) + weight(4),
        lambda x: C.times(x, weight(3, 4, 2), 2),
        lambda x: C.times(x, weight(2)),
        lambda x: C.times(weight(5, 2), x),
        lambda x: C.times_transpose(x, weight(4, 3)),
        lambda x: C.times_transpose(x, weight(3)),
    ),
    both_dynamic=on(lambda: (batch(2, 3), batch(3, 3)), C.times, C.times_transpose),
    both_static=on(lambda: (static(3), static(3, 3)), C.times, C.times_transpose),
    free=on(
        lambda: (batch(FREE, 3), batch(3, FREE)),
        C.times,
        lambda a, b: C.times(b, a),
        lambda a, b: C.times(a, weight(3, 2)),
    ),
    summed_over_time=lambda: C.times(
        sequence(2, 3), sequence(3, 2), 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK
    ),
    sparse=on(
        lambda: C.sequence.input_variable(7, is_sparse=True),
        lambda x: C.times(x, weight(7, 3)) + weight(3),
        lambda x: x * 2,
    ),
    one_hot=lambda: C.times(C.one_hot(indices(sequence(2), 7) - 1, 5), weight(5, 3)),
)

SHAPING = [
    lambda x: C.reshape(x, (-1, 2)), lambda x: C.reshape(x, (2, 2), 1, 2), C.squeeze, C.swapaxes,
    lambda x: C.transpose(x, (2, 0, 1)), lambda x: x[1:], lambda x: x[:, ::-1], lambda x: C.slice(x, 1, 1, -1, -1),
    lambda x: C.slice(x, [0, 1], [-2, 0], [0, 3], [1, 2]), lambda x: C.expand_dims(x, 0),
    lambda x: C.splice(x, x, axis=0),
    lambda x: C.splice(x, weight(4, 2)), lambda x: C.splice(x, x, axis=C.Axis.new_leading_axis()),
    *(lambda x, mode=mode: C.pad(x, [(1, 0), (2, 3), (0, 0)], mode, 0) for mode in range(3)),
    lambda x: C.top_k(C.swapaxes(x, 1, 2), 2).outputs[1], lambda x: C.top_k(C.swapaxes(x, 1, 2), 2).outputs[0],
]  # fmt: skip

test_shaping = table(
    sequences=on(lambda: sequence(3, 4, 1), *SHAPING),
    static=on(lambda: static(3, 4, 1), *SHAPING),
    free=on(lambda: batch(FREE, 4, 1), *SHAPING),
    one_hot=on(
        lambda: indices(batch(2, 3), 6) - 1, *(lambda x, axis=axis: C.one_hot(x, 4, axis=axis) for axis in (-1, 0, 1))
    ),
    gather=on(
        lambda: (sequence(4, 3), indices(sequence(2), 4)),
        C.gather,
        lambda _, at: C.gather(weight(4, 2), at),
        lambda x, _: C.gather(x, np.array([[3, 0]], np.float32)),
    ),
    eye=lambda: [C.eye_like(batch(3), False), C.eye_like(static(2, 3))],
)

ALL, BATCH = C.Axis.all_axes(), C.Axis.default_batch_axis()
test_reductions = table(
    static_axes=on(lambda: sequence(2, 3, 2), *over(None, 1, [0, 2]), *places(None, 1)),
    dropped=on(lambda: batch(FREE, 3), *over(0, keepdims=False)),
    whole_minibatch=on(lambda: sequence(2), *over(ALL), *places(ALL), lambda x: apply("SumAll", [x])),
    batch_axis=on(lambda: batch(2, 3), *over(BATCH, [BATCH, 1])),
    softmax_axis=on(lambda: batch(2, FREE, 3), lambda x: C.softmax(x, 1), lambda x: C.log_softmax(x, 0)),
)

test_criteria = table(
    composed=on(
        lambda: (sequence(4) + 0.5, sequence(4) + 0.5),
        C.squared_error,
        C.cross_entropy_with_softmax,
        C.binary_cross_entropy,
        C.classification_error,
        C.cosine_distance,
        lambda a, b: C.classification_error(a, b, topN=2),
        lambda a, b: C.weighted_binary_cross_entropy(a, b, a),
        lambda a, b: C.cosine_distance_with_negative_samples(a, b, 1, 2),
    ),
    primitives=on(
        lambda: (sequence(1, 4) + 0.5, sequence(4) + 0.5),
        *(lambda a, b, op=op: apply(op, [a, b]) for op in ("SquaredError", "CrossEntropyWithSoftmax", "Logistic")),
        lambda a, b: apply("ClassificationError", [a, b]),
        lambda a, b: C.cosine_distance(a, weight(4)),
    ),
)


def test_the_edges_of_each_domain_are_cntks():
    x, y = C.input_variable(4), C.input_variable(4)
    graph = [
        C.log(x),
        C.sqrt(x),
        C.reciprocal(x),
        y / x,
        C.pow(x, y),
        C.round(x),
        C.log_add_exp(C.log(x) * np.inf, -np.inf),
    ]
    assert_agrees_on(graph, {x: [[0, -2.5, 0.5, 0]], y: [[-1, 2, 0, 0]]})


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float16, 2e-2)])
def test_other_element_types(dtype, tolerance):
    with C.default_options(dtype=dtype):
        x, image = sequence(3), batch(2, 4, 4)
        layers = [C.layers.Convolution2D(3, 2), C.layers.BatchNormalization(map_rank=1), C.layers.AveragePooling(2)]
        graph = [f(x) for f in UNARY] + [C.layers.Sequential(layers)(image), C.layers.Fold(C.layers.LSTM(2))(x)]
    assert_agrees(graph, tolerance, [(Options(lengths=True), (3,))])


@pytest.mark.parametrize("opset", [13, 21])
def test_other_opsets(opset):
    x = sequence(2, 3)
    graph = [f(x) for f in (*over(1), C.softmax, C.layers.Fold(C.plus))]
    assert_agrees(graph, ways=[(Options(opset, lengths=True), (3,))])


def test_common_layers_are_single_nodes():
    L = C.layers
    model = L.Sequential(
        [
            L.Convolution2D(3, 4, activation=C.leaky_relu, pad=True),
            L.BatchNormalization(map_rank=1),
            L.MaxPooling(2, 2),
            L.Dense(5, C.elu),
            L.Dropout(0.5),
            L.Dense(3, C.softmax),
        ]
    )
    once = dict.fromkeys(("Conv", "LeakyRelu", "BatchNormalization", "MaxPool", "Reshape", "Elu", "Softmax"), 1)
    assert ops_of(model(C.input_variable((2, 6, 6)))) == {**once, "Gemm": 2}
    x = C.input_variable((2, 3))
    along = [
        C.softmax(x, 0),
        C.log_softmax(x, 1),
        C.param_relu(weight(3), x),
        C.softplus(x),
        C.element_max(0, x),
    ]
    assert ops_of(along) == dict.fromkeys(("Softmax", "LogSoftmax", "PRelu", "Softplus", "Max"), 1)


def test_random_ops_keep_their_distributions():
    shape, like = (4000,), C.constant(noise(4000))
    draws = [
        C.random.uniform(shape, low=2, high=4),
        C.random.normal_like(like, 1, 3),
        C.random.bernoulli(shape, mean=0.2),
    ]
    exported = export(C.combine([*draws, C.random.gumbel(shape, loc=1, scale=2)])._node, Options())
    moments = [(x.mean(), x.std()) for x in open_session(exported.whole()).run({})]
    wanted = [(3, 3**-0.5), (1, 3), (0.2, 0.4), (1 + 2 * np.euler_gamma, 2 * np.pi / 6**0.5)]
    np.testing.assert_allclose(moments, wanted, rtol=0.12)


def test_a_nan_goes_where_it_goes_in_cntk():
    x, y = C.input_variable(3), C.input_variable(3)
    graph = [C.element_max(x, 0), C.element_min(x, y), C.element_max(0, x), C.clip(x, -1, y)]
    exported = export(node_of(graph), Options())
    feeds, wanted = case_for(exported, {x: np.float32([[np.nan, 1, 2]]), y: np.float32([[1, np.nan, 1]])})
    np.testing.assert_array_equal(open_session(exported.whole()).run(feeds), list(wanted.values()))

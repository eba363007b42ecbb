"""The value and gradient of every element-wise, shape, index and reduction op, and of the basic losses."""

from functools import partial

import numpy as np
from scipy import special

import cntk as C
from cntk.ops._build import apply
from tests.ops.table import Row, batch, fixed, given, sequences, static, table

X, CUBE, POSITIVE = batch(2, 3), batch(2, 3, 4), batch(2, 3, low=0.5, high=2)
WIDE, INSIDE = batch(2, 3, low=-3, high=3), batch(2, 3, low=-0.8, high=0.8)
BATCH, ALL = C.Axis.default_batch_axis(), C.Axis.all_axes()
FLAGS, OTHER_FLAGS = fixed([[2, 1, 0, 0, -1, -1]] * 3, 1), fixed([1, 0, 3, 0, 1, -1])
NOT_HALF = (np.float64, np.float32)


def elu(x, alpha=1):
    return np.where(x < 0, alpha * np.expm1(x), x)


test_functions_of_one_operand = table(
    negate=Row(C.negate, np.negative, X),
    abs=Row(C.abs, np.abs, X),
    reciprocal=Row(C.reciprocal, np.reciprocal, POSITIVE),
    exp=Row(C.exp, np.exp, X),
    log=Row(C.log, np.log, POSITIVE),
    sqrt=Row(C.sqrt, np.sqrt, POSITIVE),
    square=Row(C.square, np.square, sequences(2)),
    sin=Row(C.sin, np.sin, WIDE),
    cos=Row(C.cos, np.cos, WIDE),
    tan=Row(C.tan, np.tan, X),
    asin=Row(C.asin, np.arcsin, INSIDE),
    acos=Row(C.acos, np.arccos, INSIDE),
    atan=Row(C.atan, np.arctan, WIDE),
    sinh=Row(C.sinh, np.sinh, X),
    cosh=Row(C.cosh, np.cosh, X),
    tanh=Row(C.tanh, np.tanh, X),
    asinh=Row(C.asinh, np.arcsinh, WIDE),
    atanh=Row(C.atanh, np.arctanh, INSIDE),
    floor=Row(C.floor, np.floor, WIDE),
    ceil=Row(C.ceil, np.ceil, WIDE),
    round=Row(C.round, np.round, WIDE),
    relu=Row(C.relu, lambda x: np.maximum(x, 0), X),
    sigmoid=Row(C.sigmoid, special.expit, WIDE),
    old_sigmoid=Row(lambda x: apply("Sigmoid", [x]), special.expit, WIDE),
    elu=Row(partial(C.elu, alpha=0.5), partial(elu, alpha=0.5), X),
    selu=Row(partial(C.selu, scale=1.5, alpha=2), lambda x: 1.5 * elu(x, 2), X),
    leaky_relu=Row(C.leaky_relu, lambda x: np.maximum(x, 0.01 * x), X),
    softplus=Row(C.softplus, lambda x: np.logaddexp(x, 0), WIDE),
    steep_softplus=Row(partial(C.softplus, steepness=4), lambda x: np.logaddexp(4 * x, 0) / 4, X),
    softsign=Row(C.softsign, lambda x: x / (1 + abs(x)), WIDE),
    hard_sigmoid=Row(lambda x: C.hard_sigmoid(x, 0.5, 0.25), lambda x: np.clip(x / 2 + 0.25, 0, 1), WIDE),
    alias=Row(C.alias, lambda x: x, X, native=False),
    cast=Row(partial(C.cast, dtype=np.float64), lambda x: x, X, native=False),
    ones_like=Row(C.ones_like, np.ones_like, sequences(2)),
    zeros_like=Row(C.zeros_like, np.zeros_like, X),
    element_not=Row(C.element_not, lambda x: x <= 0, FLAGS),
)

test_functions_of_several_operands = table(
    plus=Row(C.plus, lambda a, b, c: a + b + c, X, static(3), batch()),
    plus_over_sequence=Row(C.plus, np.add, sequences(3), batch(3)),
    minus=Row(C.minus, np.subtract, batch(2, 1), static(4, 1, 3)),
    element_times=Row(C.element_times, np.multiply, X, batch(3)),
    element_divide=Row(C.element_divide, np.divide, static(3), POSITIVE),
    log_add_exp=Row(C.log_add_exp, np.logaddexp, X, batch(2, 1)),
    pow=Row(C.pow, np.power, POSITIVE, static(3)),
    sum=Row(C.sum, lambda a, b, c: a + b + c, X, X, static(3)),
    sum_of_one=Row(C.sum, lambda x: x, X, native=False),
    mean=Row(lambda *x: C.mean(list(x)), lambda a, b, c: (a + b + c) / 3, X, static(), X),
    element_max=Row(C.element_max, lambda a, b, c: np.maximum(np.maximum(a, b), c), X, X, static(3)),
    element_min=Row(C.element_min, np.minimum, X, batch(3)),
    element_select=Row(C.element_select, np.where, FLAGS, batch(6), batch(2, 1)),
    clip=Row(C.clip, np.clip, X, fixed(-0.5), fixed([0, 0.25, 0.5])),
    param_relu=Row(C.param_relu, lambda alpha, x: np.where(x < 0, alpha * x, x), static(3), X),
    normalize=Row(C.per_dim_mean_variance_normalize, lambda x, m, s: (x - m) * s, X, static(3), static(3)),
    equal=Row(C.equal, np.equal, FLAGS, OTHER_FLAGS),
    not_equal=Row(C.not_equal, np.not_equal, FLAGS, OTHER_FLAGS),
    less=Row(C.less, np.less, FLAGS, OTHER_FLAGS),
    less_equal=Row(C.less_equal, np.less_equal, FLAGS, OTHER_FLAGS),
    greater=Row(C.greater, np.greater, X, static(3)),
    greater_equal=Row(C.greater_equal, np.greater_equal, FLAGS, OTHER_FLAGS),
    element_and=Row(C.element_and, lambda a, b: (a > 0) & (b > 0), FLAGS, OTHER_FLAGS),
    element_or=Row(C.element_or, lambda a, b: (a > 0) | (b > 0), FLAGS, OTHER_FLAGS),
    element_xor=Row(C.element_xor, lambda a, b: (a > 0) ^ (b > 0), FLAGS, OTHER_FLAGS),
)

test_products = table(
    times=Row(C.times, np.dot, X, static(3, 4)),
    both_batched=Row(C.times, np.dot, X, batch(3, 4)),
    batched_weight=Row(C.times, np.dot, static(2, 3), batch(3, 4)),
    two_axes_summed=Row(C.times, np.tensordot, X, static(2, 3, 4)),
    two_axes_kept=Row(partial(C.times, output_rank=2), partial(np.tensordot, axes=1), X, static(3, 2, 4)),
    outer=Row(C.times, np.multiply.outer, X, static(3)),
    over_sequence=Row(
        partial(C.times, infer_input_rank_to_map=-2), np.tensordot, sequences(3), sequences(3, 2), native=False
    ),
    transposed=Row(C.times_transpose, lambda x, w: x @ w.T, X, static(4, 3)),
    transposed_vector=Row(C.times_transpose, lambda x, w: x @ w[:, None], X, batch(3)),
    sparse=Row(
        lambda i, w: C.one_hot(i, 4, True) @ w, lambda i, w: w[int(i)], fixed([3, 0, 3], 1), static(4, 2), native=False
    ),
)

REDUCTIONS = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "log_sum_exp": special.logsumexp,
    "l1": lambda x, *axes, **keep: np.sum(abs(x), *axes, **keep),
    "l2": lambda x, *axes, **keep: np.sqrt(np.sum(x * x, *axes, **keep)),
    "sum_square": lambda x, *axes, **keep: np.sum(x * x, *axes, **keep),
}


def reduction_rows(name, twin):
    op, row = getattr(C, f"reduce_{name}"), partial(Row, native=name != "prod")
    yield f"{name}_sample", row(op, twin, X)
    yield f"{name}_axis", row(lambda x: op(x, 1), lambda x: twin(x, 1, keepdims=True), CUBE)
    yield f"{name}_dropping", row(lambda x: op(x, [-1, 0], False), lambda x: twin(x, (0, 2)), batch(2, 3, 2))
    yield f"{name}_batch", row(lambda x: op(x, [BATCH, 0]), lambda x: twin(x, (0, 1))[None], X, whole=True)
    yield f"{name}_all", row(lambda x: op(x, ALL), lambda x: twin(np.concatenate(x)), sequences(2), whole=True)


def hardmax(x):
    return np.arange(x.size).reshape(x.shape) == x.argmax()


test_reductions = table(
    **dict(row for name, twin in REDUCTIONS.items() for row in reduction_rows(name, twin)),
    dropping_all=Row(partial(C.reduce_sum, keepdims=False), np.sum, X),
    dropping_batch=Row(lambda x: C.reduce_max(x, [BATCH, 1], False), lambda x: x.max((0, 2)), X, whole=True),
    dropping_later=Row(lambda x: C.reduce_l2(C.placeholder(), 1, False)(x), partial(np.linalg.norm, axis=1), CUBE),
    min_over_time=Row(lambda x: C.reduce_min(x, x.dynamic_axes[1]), lambda x: x.min(0)[None], sequences(2)),
    min_dropping_time=Row(
        lambda x: C.reduce_min(x, [0, x.dynamic_axes[1]], False), lambda x: x.min((0, 1)), sequences(2, 3)
    ),
    argmax=Row(C.argmax, np.argmax, CUBE),
    argmax_axis=Row(partial(C.argmax, axis=1), lambda x: x.argmax(1)[:, None], CUBE),
    argmin=Row(partial(C.argmin, axis=0), lambda x: x.argmin(0)[None], X),
    hardmax=Row(C.hardmax, hardmax, X),
    softmax=Row(C.softmax, special.softmax, WIDE),
    softmax_of_static=Row(C.softmax, partial(special.softmax, axis=-1), static(2, 2, 3)),
    softmax_of_static_scalar=Row(C.softmax, np.ones_like, static()),
    hardmax_of_static=Row(C.hardmax, lambda x: x == x.max(-1, keepdims=True), static(2, 2, 3)),
    softmax_of_vector=Row(partial(C.softmax, axis=-1), special.softmax, batch(4)),
    softmax_axis=Row(partial(C.softmax, axis=0), partial(special.softmax, axis=0), WIDE),
    log_softmax=Row(C.log_softmax, partial(special.log_softmax, axis=-1), WIDE),
    log_softmax_axis=Row(partial(C.log_softmax, axis=0), partial(special.log_softmax, axis=0), WIDE),
    log_softmax_batch=Row(partial(C.log_softmax, axis=BATCH), partial(special.log_softmax, axis=0), X, whole=True),
    old_log_softmax=Row(lambda x: apply("LogSoftmax", [x]), special.log_softmax, WIDE),
    old_sum=Row(lambda x: apply("SumAll", [x]), np.sum, X, whole=True),
)

WIDTHS = [(1, 0), (1, 2)]
PLACES = fixed([[2, 0], [1, 1], [0, 2]], 1)


def top_k(x, k, axis):
    places = np.argsort(-x, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, places, axis), places


test_shapes_and_indices = table(
    reshape=Row(lambda x: C.reshape(x, (4, -1)), lambda x: x.reshape(4, 6), CUBE),
    reshape_part=Row(lambda x: C.reshape(x, (2, 6), 1), lambda x: x.reshape(2, 2, 6), CUBE),
    flatten=Row(C.flatten, lambda x: x.reshape(1, 24), CUBE),
    flatten_axis=Row(partial(C.flatten, axis=2), lambda x: x.reshape(6, 4), CUBE),
    flatten_from_right=Row(partial(C.flatten, axis=-1), lambda x: x.reshape(24, 1), CUBE),
    flatten_later=Row(lambda x: C.flatten(C.placeholder(), 1)(x), lambda x: x.reshape(2, 12), CUBE),
    squeeze=Row(C.squeeze, np.squeeze, batch(1, 3, 1)),
    squeeze_axes=Row(partial(C.squeeze, axes=[0]), lambda x: x[0], batch(1, 3, 1)),
    expand_dims=Row(partial(C.expand_dims, axis=0), lambda x: x[:, None], X),
    expand_dims_last=Row(partial(C.expand_dims, axis=-1), lambda x: x[..., None], X),
    expand_dims_first=Row(partial(C.expand_dims, axis=C.Axis.new_leading_axis()), lambda x: x[None], X),
    expand_vector=Row(partial(C.expand_dims, axis=1), lambda x: x[:, None], batch(3)),
    transpose=Row(partial(C.transpose, perm=(-1, 0, 1)), lambda x: x.transpose(2, 0, 1), CUBE),
    swapaxes=Row(lambda x: C.swapaxes(x, 0, -1), lambda x: x.swapaxes(0, 2), CUBE),
    pad=Row(
        partial(C.pad, pattern=WIDTHS, constant_value=7),
        lambda x: np.pad(x, WIDTHS, constant_values=7),
        X,
    ),
    pad_reflect=Row(lambda x: C.pad(x, WIDTHS, C.REFLECT_PAD), lambda x: np.pad(x, WIDTHS, "reflect"), X),
    pad_symmetric=Row(lambda x: C.pad(x, WIDTHS, C.SYMMETRIC_PAD), lambda x: np.pad(x, WIDTHS, "symmetric"), X),
    slice=Row(lambda x: C.slice(x, [1, 2], [1, 0], [0, -1], [1, 2]), lambda x: x[:, 1:, :-1:2], CUBE),
    slice_backwards=Row(lambda x: C.slice(x, 2, 0, 4, -2), lambda x: x[..., ::-2], CUBE),
    index=Row(lambda x: x[1, ..., -1], lambda x: x[1:, :, 3:], CUBE),
    index_list=Row(lambda x: x[:, [2, 0, 2]], lambda x: x[:, [2, 0, 2]], CUBE),
    index_step=Row(lambda x: x[:, ::2], lambda x: x[:, ::2], CUBE),
    splice=Row(partial(C.splice, axis=0), lambda *x: np.concatenate(x), X, batch(1, 3), static(3, 3)),
    splice_broadcast=Row(C.splice, lambda a, b: np.hstack([a, [b, b]]), X, static(2)),
    stack=Row(partial(C.splice, axis=C.Axis.new_leading_axis()), lambda *x: np.stack(x), X, X),
    one_hot=Row(partial(C.one_hot, num_classes=3), lambda i: np.eye(3)[i.astype(int)], PLACES),
    one_hot_axis=Row(lambda i: C.one_hot(i, 3, axis=0), lambda i: np.eye(3)[i.astype(int)].T, PLACES),
    one_hot_sparse=Row(
        lambda i: C.one_hot(i, 3, True), lambda i: np.eye(3)[int(i)], fixed([2, 0], 1), dtypes=NOT_HALF, native=False
    ),
    gather=Row(C.gather, lambda x, i: x[i.astype(int)], static(3, 2, 2), PLACES),
    gather_axis=Row(partial(C.gather, axis=1), lambda x, i: x[:, i.astype(int)], static(2, 3, 4), PLACES),
    gather_per_sample=Row(C.gather, lambda x, i: x[i.astype(int)], batch(3, 2), PLACES, native=False),
    gather_same_places=Row(C.gather, lambda x, i: x[i.astype(int)], batch(3, 2), fixed([[2], [0]]), native=False),
    top_k=Row(partial(C.top_k, k=2), partial(top_k, k=2, axis=-1), CUBE, native=False),
    top_k_axis=Row(partial(C.top_k, k=3, axis=1), partial(top_k, k=3, axis=1), CUBE, native=False),
    assign=Row(lambda x: C.assign(C.constant(0, 3, x.dtype), x), lambda x: x, static(3), native=False),
    eye_like=Row(partial(C.eye_like, sparse_output=False), lambda x: np.eye(2, 3), static(2, 3), native=False),
    eye_like_batch=Row(C.eye_like, lambda x: np.eye(3, 2), batch(2), whole=True, dtypes=NOT_HALF, native=False),
)

SCORES, CHANCES = batch(4, low=-3, high=3), batch(4, low=0.1, high=0.9)
LABELS = fixed(np.eye(4)[[0, 2, 3]], 1)


def cross_entropy(scores, labels, axis=-1):
    return special.logsumexp(scores, axis, keepdims=True) - (scores * labels).sum(axis, keepdims=True)


def binary(chance, label, margin=0):
    return -label * np.log(chance + margin) - (1 - label) * np.log(1 - chance + margin)


def cosine(x, y):
    return (x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum())


def with_negatives(x, y):
    return np.array([[cosine(x[i], y[(i + step) % len(y)]) for step in (0, 2, 3)] for i in range(len(x))])


def fmeasure(output, target, axis=None, beta=1):
    hits, weight = (output * target).sum(axis, keepdims=bool(axis)), beta**2
    return 1 - (1 + weight) * hits / (output + weight * target).sum(axis, keepdims=bool(axis))


def old(op):
    return lambda *operands: apply(op, operands)


test_losses_and_metrics = table(
    cross_entropy=Row(C.cross_entropy_with_softmax, cross_entropy, SCORES, CHANCES),
    cross_entropy_axis=Row(partial(C.cross_entropy_with_softmax, axis=0), partial(cross_entropy, axis=0), X, X),
    squared_error=Row(C.squared_error, lambda a, b: ((a - b) ** 2).sum(), X, X),
    binary=Row(C.binary_cross_entropy, partial(binary, margin=1e-6), CHANCES, CHANCES, tolerance=1e-6),
    weighted_binary=Row(
        C.weighted_binary_cross_entropy,
        lambda p, y, w: np.average(binary(p, y), weights=w) * 2,
        *(given([0.25, 0.5], 1), fixed([1, 0], 1), fixed([1, 3], 1)),
        gradients=[[-4, 6]],
        whole=True,
        native=False,
    ),
    cosine=Row(C.cosine_distance, cosine, X, X),
    negative_samples=Row(
        lambda x, y: C.cosine_distance_with_negative_samples(x, y, 2, 2),
        with_negatives,
        SCORES,
        SCORES,
        whole=True,
        native=False,
    ),
    fmeasure=Row(partial(C.fmeasure, beta=2), partial(fmeasure, beta=2), CHANCES, CHANCES),
    fmeasure_channels=Row(C.fmeasure, partial(fmeasure, axis=(1, 2)), *[batch(2, 2, 3, low=0.1)] * 2),
    error=Row(C.classification_error, lambda x, y: 1 - y[[x.argmax()]], SCORES, LABELS),
    error_axis=Row(
        partial(C.classification_error, axis=0),
        lambda x, y: (x.argmax(0) != y.argmax(0)).mean(),
        X,
        fixed([[1, 0, 1], [0, 1, 0]]),
    ),
    error_top_2=Row(
        partial(C.classification_error, topN=2),
        lambda x, y: 2,
        *(fixed([[3, 4, 1, 2], [1, 4, 2, 3], [4, 3, 2, 1]], 1), LABELS),
        whole=True,
    ),
    old_squared_error=Row(old("SquaredError"), lambda a, b: ((a - b) ** 2).sum(), X, X, whole=True),
    old_cross_entropy=Row(
        old("CrossEntropyWithSoftmax"), lambda *x: cross_entropy(*x).sum(), SCORES, LABELS, whole=True
    ),
    old_error=Row(
        old("ClassificationError"),
        lambda x, y: sum(x.argmax(1) != y.argmax(1)),
        SCORES,
        LABELS,
        whole=True,
    ),
    old_logistic=Row(old("Logistic"), lambda *x: binary(*x).sum(), CHANCES, LABELS, whole=True),
)


def odd(op, operands, value, gradients, **details):
    """A row with a stated value, for a point where CNTK differs from NumPy or from the derivative."""
    items = [given([operand], 1) for operand in operands]
    return Row(op, lambda *_: np.array(value), *items, gradients=[[each] for each in gradients], **details)


test_odd_points = table(
    log=odd(C.log, [[0, -1]], [-85.1] * 2, [[np.exp(85.1)] * 2], dtypes=NOT_HALF, tolerance=1e-5),
    sqrt=odd(C.sqrt, [[-4, 0, 4]], [0, 0, 2], [[np.inf, np.inf, 0.25]]),
    divide=odd(C.element_divide, [[3, 3], [0, 2]], [0, 1.5], [[0, 0.5], [0, -0.75]]),
    round=odd(C.round, [[-2.5, -1.5, 0.5, 2.5]], [-2, -1, 1, 3], [[0] * 4]),
    pow=odd(C.pow, [[0, 0, 0, 0, -2], [0.5, 0, 1, -1, 3]], [0, 1, 0, 0, -8], [[0, 0, 1, 0, 12], [0] * 5]),
    relu=odd(C.relu, [[0]], [0], [[0]]),
    leaky_relu=odd(C.leaky_relu, [[0]], [0], [[1]]),
    abs=odd(C.abs, [[0]], [0], [[0]]),
    softplus=odd(C.softplus, [[-1000, 1000]], [0, 1000], [[0, 1]]),
    softmax=odd(C.softmax, [[-1000, 1000]], [0, 1], [[0, 0]]),
    straight_through=odd(C.straight_through_impl, [[-2, -1, 0, 0.5, 2]], [-1, -1, -1, 1, 1], [[0, 1, 1, 1, 0]]),
    stop_gradient=odd(lambda x: C.stop_gradient(x) * x, [[2, 3]], [4, 9], [[2, 3]]),
    clip=odd(C.clip, [[-1, 0, 1, 2], 0, 1], [0, 0, 1, 1], [[0, 1, 1, 0], 0, 0]),
    element_max=odd(C.element_max, [[1], [1]], [1], [[0], [1]]),
    element_min=odd(C.element_min, [[1], [1]], [1], [[0], [1]]),
    reduce_max=odd(C.reduce_max, [[2, 1, 2]], 2, [[1, 0, 1]]),
    reduce_prod=odd(C.reduce_prod, [[2, 0, 3]], 0, [[0, 0, 0]], native=False),
    argmax=odd(C.argmax, [[1, 2, 2]], 1, [[0, 0, 0]]),
    hardmax=odd(C.hardmax, [[1, 2, 2]], [0, 1, 0], [[0, 0, 0]]),
    top_k=odd(lambda x: C.combine(C.top_k(x, 2).outputs[1]), [[1, 2, 2, 2]], [1, 2], [[0] * 4], native=False),
    one_hot=odd(partial(C.one_hot, num_classes=2), [[2, -1, 1.75]], [[0, 0], [0, 0], [0, 1]], [[0] * 3]),
    cosine=odd(C.cosine_distance, [[0, 0], [1, 2]], 0, [[0, 0], [0, 0]]),
)

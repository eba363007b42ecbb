"""Moves that work sample by sample."""

import cntk as C

from .builder import BATCH, STATIC, Term, is_sequence, joint_axis, move, size_of

# Element-wise moves


@move(5, stepwise=True)
def unary(b, x):
    bounded = [C.tanh, C.sigmoid, C.sin, C.cos, C.softsign]
    growing = [C.relu, C.relu, C.negate, C.abs, C.softplus, C.elu, C.leaky_relu, C.alias, C.asinh, C.selu]
    composed = [
        lambda v: C.exp(C.sin(v)),
        lambda v: C.log(C.square(v) + 1),
        lambda v: C.sqrt(v * v + 0.5),
        lambda v: C.reciprocal(C.sigmoid(v) + 0.5),
        lambda v: C.tanh(v) * C.pow(C.constant(b.numbers(v.shape, 0.5) + 1), 1.5),
        lambda v: C.clip(v, -0.37, 0.61),
        lambda v: C.hard_sigmoid(v, 0.3, 0.45),
        lambda v: C.stop_gradient(C.cos(v)) * C.tanh(v),
        lambda v: 0.7 - 0.4 * v,
        lambda v: C.dropout(C.tanh(v), 0.0),
    ]
    if b.everyday:
        bounded, growing, composed = bounded[:2], growing[:8], composed[1:4] + composed[5:7]
    functions, bound = b.pick((bounded, 1), (growing, x.bound + 0.3), (composed, 3))
    return b.term(b.pick(*functions)(x.var), x.axis, bound)


@move(7, stepwise=True)
def binary(b, x):
    y = b.partner(x)
    x, y = (x, y) if b.chance(0.5) else (y, x)
    function = b.pick(C.plus, C.plus, C.minus, C.element_times, C.element_times, C.log_add_exp)
    bound = x.bound * y.bound if function is C.element_times else x.bound + y.bound
    return b.term(function(x.var, y.var), joint_axis(x, y), bound)


@move(2, stepwise=True)
def choice(b, x):
    y = b.untied(b.partner(x, [STATIC, x.axis]))
    function = b.pick(
        C.element_max,
        C.element_min,
        lambda u, v: u / (1 + C.square(v)),
        lambda u, v: C.element_select(C.greater(u, v), C.tanh(u), v),
        lambda u, v: C.less_equal(u, v) * u + v,
    )
    return b.term(function(x.var, y.var), x.axis, x.bound + y.bound)


# Reductions and shapes


@move(3, stepwise=True)
def reduction(b, x):
    rank = len(x.var.shape)
    if not rank:
        return None
    function = b.pick(C.reduce_sum, C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_min, C.reduce_log_sum_exp)
    x = b.untied(x) if function in (C.reduce_max, C.reduce_min) else x
    axis = b.pick(None, b.between(-rank, rank - 1), b.between(0, rank - 1), [0, rank - 1] if rank > 1 else 0)
    keep = axis is None or rank < 2 or isinstance(axis, list) or b.chance(0.6)
    result = function(x.var, axis, keepdims=keep)
    count = size_of(x.var.shape) // size_of(result.shape)
    return b.term(result, x.axis, x.bound * count**0.7 if function is C.reduce_sum else x.bound + 1)


@move(1)
def over_batch(b, x):
    if x.axis != BATCH or b.depth or not x.var.shape:
        return None
    return b.term(x.var - C.reduce_mean(x.var, C.Axis.default_batch_axis()), BATCH, 2 * x.bound)


@move(2, stepwise=True)
def normalize(b, x):
    rank = len(x.var.shape)
    if not rank:
        return None
    axis = b.between(-rank, rank - 1)
    function = b.pick(
        C.softmax,
        lambda v: C.softmax(v, axis),
        lambda v: C.log_softmax(v, axis) * 0.3,
        lambda v: C.hardmax(b.untied(x).var) + C.tanh(v),
        lambda v: C.argmax(b.untied(x).var, axis) / float(v.shape[axis]) + C.tanh(v),
        lambda v: C.layers.LayerNormalization(epsilon=0.5)(b.untied(x).var) if rank == 1 < v.shape[0] else C.tanh(v),
    )
    return b.term(function(x.var), x.axis, 2)


@move(4, stepwise=True)
def rearrange(b, x):
    shape, rank = x.var.shape, len(x.var.shape)
    count = size_of(shape)
    first = b.pick(*[n for n in range(1, count + 1) if count % n == 0])
    options = [lambda v: C.reshape(v, (first, -1)), lambda v: C.reshape(v, (count,))]
    if rank:
        axis = b.between(0, rank - 1)
        begin = b.between(0, shape[axis] - 1)
        end = b.between(begin + 1, shape[axis])
        widths = [(b.between(0, min(2, n - 1)), b.between(0, min(2, n - 1))) for n in shape]
        options += [
            lambda v: C.slice(v, axis, begin, end),
            lambda v: C.slice(v, axis - rank, begin - shape[axis], end),
            lambda v: C.slice(v, axis, begin, end, b.pick(2, -1) if end - begin > 1 else 1),
        ]
        options.append(lambda v: C.pad(v, widths, b.between(0, 2), 0.25))
    if rank > 1:
        options.append(lambda v: C.transpose(v, [int(n) for n in b.random.permutation(rank)]))
        options.append(lambda v: C.swapaxes(v, 0, rank - 1))
    if 0 < rank < 3:
        options.append(lambda v: C.expand_dims(v, b.pick(0, -1)))
    if rank > 1 and 1 in shape:
        options.append(lambda v: C.squeeze(v, shape.index(1)))
    return b.term(b.pick(*options)(x.var), x.axis, x.bound)


@move(2, stepwise=True)
def splice(b, x):
    shape, parts = x.var.shape, [x]
    if not shape:
        return None
    axis = b.between(0, len(shape) - 1)
    for _ in range(b.between(1, 2)):
        length = b.pick(shape[axis], b.between(1, 3))
        part = b.like(shape[:axis] + (length,) + shape[axis + 1 :], b.pick(x.axis, x.axis, STATIC))
        if part and part.axis == STATIC and is_sequence(x):
            part = Term(C.constant(b.numbers(part.var.shape)), STATIC, 1)
        parts.insert(b.between(0, len(parts)), part or x)
    return b.term(C.splice(*[part.var for part in parts], axis=axis), x.axis, max(part.bound for part in parts))


# Products and losses


@move(4, stepwise=True)
def dense(b, x):
    shape, width = x.var.shape, b.width()
    if not shape:
        return None
    activation = b.pick(C.relu, C.relu, C.tanh, C.sigmoid, C.layers.identity)
    if b.chance(0.4):
        layer = C.layers.Dense(width, activation, b.initializer(), bias=b.chance(0.8), init_bias=0.1)
        return b.term(layer(x.var), x.axis, x.bound + 0.5)
    product = b.term(C.times(x.var, b.weight((shape[-1], width), shape[-1] ** -0.5)), x.axis, x.bound)
    total = b.term(product.var + b.weight(b.pick((width,), (width,), (1,)), 0.5), x.axis, x.bound + 0.5)
    b.pool += [b.pick(product, total)]
    return b.term(activation(total.var), x.axis, total.bound)


@move(2, stepwise=True)
def product(b, x):
    shape, width = x.var.shape, b.between(1, 4)
    if not 0 < len(shape) < 3:
        return None
    scale = shape[-1] ** -0.5
    other = b.like((shape[-1], width), x.axis)
    options = [
        lambda v: C.times(v, b.weight((shape[-1], width, 2), scale), 2),
        lambda v: C.times(b.weight((width, shape[0]), shape[0] ** -0.5), v),
        lambda v: C.times(v, C.tanh(b.weight((shape[-1], width), scale))),
    ]
    if len(shape) == 1:
        options.append(lambda v: C.times_transpose(v, b.weight((width, shape[0]), scale)))
    if other and width > 1:
        options.append(lambda v: C.times(v, other.var) * (scale / other.bound))
    return b.term(b.pick(*options)(x.var), x.axis, x.bound)


@move(2)
def embedding(b, x):
    if len(x.var.shape) != 1 or not b.can_feed(x.axis):
        return None
    words, width = b.between(2, 30), x.var.shape[0]
    tokens = b.input((words,), x.axis, sparse=True).var
    if b.chance(0.5):
        found = C.layers.Embedding(width, init=b.initializer())(tokens)
    else:
        found = C.times(tokens, C.parameter(init=b.numbers((words, width)), name="table"))
    return b.term(b.pick(C.plus, C.element_times)(found, x.var), x.axis, x.bound + 1)


@move(2)
def loss(b, x):
    shape = x.var.shape
    if len(shape) != 1 or shape[0] < 2 or not b.can_feed(x.axis):
        return None
    if b.chance(0.5):
        labels = b.input(shape, x.axis, sparse=b.chance(0.5))
        return b.term(C.cross_entropy_with_softmax(x.var, labels.var) * 0.2, x.axis, 4)
    y = b.like(shape, x.axis)
    function = b.pick(
        lambda u, v: C.squared_error(u, v) / float(shape[0] * (x.bound + y.bound)),
        lambda u, v: C.binary_cross_entropy(C.sigmoid(u), C.sigmoid(v)) / float(shape[0]),
        lambda u, v: C.cosine_distance(C.sin(u) + 1.5, C.tanh(v) + 1.2),
    )
    return b.term(function(x.var, y.var), x.axis, 4)


# Images


def as_image(b, x):
    if len(x.var.shape) == 3 and min(x.var.shape[1:]) >= 3:
        return x
    return b.project(x, (b.pick(1, 2, 3, 8), b.between(3, 7), b.between(3, 7)))


@move(3)
def convolution(b, x):
    if x.axis == STATIC:
        return None
    x = as_image(b, x)
    window, strides = (b.between(1, 3), b.between(1, 3)), (b.pick(1, 1, 2), b.pick(1, 1, 2))
    layer = b.pick(C.layers.Convolution2D, C.layers.Convolution2D, C.layers.ConvolutionTranspose2D)
    if layer is C.layers.ConvolutionTranspose2D:
        x = b.term(C.tanh(x.var), x.axis, 1)  # Nothing else may read its operand.
    options = {"pad": b.chance(0.5), "strides": strides, "bias": b.chance(0.7), "init_bias": 0.1}
    activation = b.pick(C.relu, C.tanh, C.layers.identity, C.layers.identity)
    y = b.term(layer(window, b.pick(1, 2, 4), activation, b.initializer(), **options)(x.var), x.axis, x.bound + 0.5)
    if x.axis == BATCH and b.chance(0.6):
        maps = y.var.shape[:1]
        statistics = [C.constant(b.numbers(maps, 0.3)), C.constant(b.numbers(maps, 0.3) + 1)]
        scale, bias = (C.parameter(init=b.numbers(maps), name=name) for name in ("scale", "bias"))
        b.pool.append(y)
        normal = C.batch_normalization(y.var, scale, bias, *statistics, True, epsilon=0.2, running_count=C.constant(9))
        y = b.term(b.pick(C.relu, C.alias)(normal), x.axis, y.bound + 1)
    return y


@move(2)
def pooling(b, x):
    if x.axis == STATIC:
        return None
    x, kind = as_image(b, x), b.pick(C.MAX_POOLING, C.AVG_POOLING)
    x = b.untied(x) if kind == C.MAX_POOLING else x
    window, strides = (b.between(1, 3), b.between(2, 3)), (b.between(1, 2), b.between(1, 2))
    padded = b.chance(0.5)
    return b.term(C.pooling(x.var, kind, window, strides, [False, padded, padded]), x.axis, x.bound)

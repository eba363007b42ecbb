"""Seeded random graphs, built with CNTK's public API alone. A seed gives the same graph and data here and in 2.7.

    graph = build(7)
    graph.model.eval(graph.feed(graph.model))             # or feed(model, batch=5, longest=9) for other sizes
    differences(observe(graph), observe(graph, loaded))   # shapes, parameters, values and gradients

A graph grows by moves, each of which applies an op or a layer to terms made earlier. Every term has a rough bound on
its size and is squashed when that grows, and ops with a jump get operands that do not tie by accident. So results are
near 1, rounding stays near 1e-6, and a tight tolerance holds for every seed.
"""

import collections
import contextlib

import numpy as np
import scipy.sparse

import cntk as C

STATIC, BATCH = "static", "batch"
Term = collections.namedtuple("Term", "var axis bound")
Term.__doc__ = "A variable, its dynamic axes (STATIC, BATCH or a sequence axis's label) and a bound on its size."
Feature = collections.namedtuple("Feature", "name shape axis sparse")
MOVES = []


def move(weight, stepwise=False):
    """Register a move. It returns a new term, or None if it does not suit `x`. Stepwise moves may be in a loop."""

    def register(function):
        MOVES.extend([(function, stepwise)] * weight)
        return function

    return register


def size_of(shape):
    return int(np.prod(shape, dtype=int))


def is_sequence(term):
    return term.axis not in (STATIC, BATCH)


def joint_axis(*terms):
    return max((term.axis for term in terms), key=lambda axis: {STATIC: 0, BATCH: 1}.get(axis, 2))


class Builder:
    """The random choices, and the terms that moves can build on."""

    def __init__(self, seed):
        self.random = np.random.RandomState(seed)
        self.pool, self.features, self.weights, self.moves = [], [], [], []
        self.inputs, self.axes = {}, {"time": C.Axis.default_dynamic_axis(), "other": C.Axis("other")}
        self.kept = []  # 2.7 frees a Function that nothing refers to.
        self.depth, self.in_loop, self.closed = 0, False, False

    def between(self, low, high):
        return int(self.random.randint(low, high + 1))

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def chance(self, probability):
        return self.random.uniform() < probability

    def numbers(self, shape, scale=1.0):
        return np.asarray(self.random.uniform(-scale, scale, shape), dtype=np.float32)

    def width(self):
        return self.pick(1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33)

    def shape(self):
        rank = self.pick(1, 1, 1, 2, 2, 3)
        return (self.width(),) if rank == 1 else tuple(self.between(1, 5) for _ in range(rank))

    def initializer(self):
        return C.glorot_uniform(seed=self.between(1, 10**6))

    def term(self, function, axis, bound):
        self.kept.append(function)
        var = function.outputs[0] if isinstance(function, C.Function) else function
        return Term(var, axis, bound) if bound <= 6 else self.term(C.tanh(var * (3.0 / bound)), axis, 1)

    def weight(self, shape, scale=1.0):
        """A parameter or a constant, which may be one that is in use already."""
        same = [leaf for leaf, its_scale in self.weights if leaf.shape == shape and its_scale <= scale]
        if same and self.chance(0.3):
            return self.pick(*same)
        name, values = "w%d" % len(self.weights), self.numbers(shape, scale)
        leaf = C.parameter(shape, init=values, name=name) if self.chance(0.8) else C.constant(values, name=name)
        self.weights.append((leaf, scale))
        return leaf

    def can_feed(self, axis):
        return not self.closed and (axis == BATCH or axis in self.axes)

    def input(self, shape, axis, sparse=False):
        name = "x%d" % len(self.features)
        axes = [C.Axis.default_batch_axis()] + ([] if axis == BATCH else [self.axes[axis]])
        self.features.append(Feature(name, shape, axis, sparse))
        var = C.input_variable(shape, np.float32, not sparse and self.chance(0.7), sparse, axes, name)
        self.inputs[name] = var
        return Term(var, axis, 1)

    def like(self, shape, axis):
        """A term of exactly this shape and these dynamic axes, or None if none can be had."""
        found = [term for term in self.pool if term.var.shape == shape and term.axis == axis]
        if found and self.chance(0.7):
            return self.pick(*found)
        if axis == STATIC:
            return Term(self.weight(shape), STATIC, 1)
        return self.input(shape, axis) if self.can_feed(axis) else (self.pick(*found) if found else None)

    def partner(self, x, axes=None):
        """A term that broadcasts with `x`."""
        axes = axes or [STATIC, x.axis] + ([BATCH] if is_sequence(x) else [])
        found = [term for term in self.pool if term.axis in axes and broadcasts(term.var.shape, x.var.shape)]
        if found and self.chance(0.55):
            return self.pick(*found)
        shape = x.var.shape[self.pick(0, 0, self.between(0, len(x.var.shape))) :]
        shape = tuple(self.between(1, 3) if n == 1 else 1 if self.chance(0.25) else n for n in shape)
        return self.like(shape, self.pick(*axes)) or self.like(shape, STATIC)

    def untied(self, x):
        """`x` with a different offset on each element."""
        return self.term(x.var + C.constant(self.numbers(x.var.shape, 0.5)), x.axis, x.bound + 0.5)

    def project(self, x, shape):
        """A term of the given shape that depends on all of `x`."""
        if x.var.shape == shape and self.chance(0.5):
            return x
        count = size_of(x.var.shape)
        flat = x.var if len(x.var.shape) == 1 else C.reshape(x.var, (count,))
        product = C.times(flat, self.weight((count, size_of(shape)), count**-0.5))
        return self.term(product if len(shape) == 1 else C.reshape(product, shape), x.axis, x.bound)

    def grow(self, count, x=None):
        """Make `count` moves, and return the last term. With `x`, the moves form a chain from it."""
        chained = x is not None
        while count:
            function, stepwise = self.pick(*MOVES)
            if not chained:
                x = self.pool[-1] if self.chance(0.7) else self.pick(*self.pool)
            made = function(self, x) if stepwise or not self.in_loop else None
            if made is not None:
                self.moves.append("  " * self.depth + "%s %s %s" % (function.__name__, made.axis, made.var.shape))
                x = made if size_of(made.var.shape) <= 400 else self.project(made, (self.width(),))
                self.pool.append(x)
                count -= 1
        return x

    @contextlib.contextmanager
    def inside(self, pool, **settings):
        """Build a loop's step or a block's body from the terms of `pool`."""
        settings.update(pool=pool, depth=self.depth + 1)
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        yield
        vars(self).update(before)


def broadcasts(left, right):
    pairs = list(zip(left[::-1], right[::-1]))
    return all(a == b or 1 in (a, b) for a, b in pairs) and size_of(left) * size_of(right) <= 4000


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
        lambda v: C.pow(C.sigmoid(v) + 0.5, 1.5),
        lambda v: C.clip(v, -0.37, 0.61),
        lambda v: C.hard_sigmoid(v, 0.3, 0.45),
        lambda v: C.stop_gradient(C.cos(v)) * C.tanh(v),
        lambda v: 0.7 - 0.4 * v,
        lambda v: C.dropout(C.tanh(v), 0.0),
    ]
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
        lambda u, v: C.element_select(C.greater(u, v), C.sin(u), v),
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
            lambda v: C.pad(v, widths, b.between(0, 2), 0.25),
        ]
    if 0 < rank < 3:
        options.append(lambda v: C.expand_dims(v, b.pick(0, -1)))
    if rank > 1:
        options.append(lambda v: C.transpose(v, [int(n) for n in b.random.permutation(rank)]))
        options.append(lambda v: C.swapaxes(v, 0, rank - 1))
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
    if other:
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


# Sequences


def initial_state(b, x, shape):
    """Nothing, a number, a weight, a value for each sequence, or a sequence on another axis."""
    kind = b.pick("none", "number", "weight", "weight", BATCH, BATCH, "other")
    if kind == BATCH or (kind == "other" and x.axis == "time"):
        state = b.like(shape, kind)
        return state.var if state else None
    return {"number": 0.3, "weight": b.weight(b.pick(shape, shape, shape[-1:]))}.get(kind)


def delay(b, var, state, backwards):
    long = state is None or isinstance(state, float) or len(state.dynamic_axes) < 2
    steps = b.pick(1, 1, 1, 2, 3) if long else 1
    return (C.sequence.future_value if backwards else C.sequence.past_value)(var, state, steps)


@move(4)
def along_time(b, x):
    if not is_sequence(x) or not x.var.shape:
        return None
    options = [
        (C.sequence.first, BATCH, x.bound),
        (C.sequence.last, BATCH, x.bound),
        (C.sequence.reduce_sum, BATCH, 3 * x.bound),
        (lambda v: C.sequence.reduce_max(v + C.layers.Recurrence(C.plus)(v * 0 + 0.13)), BATCH, x.bound + 1),
        (C.sequence.softmax, x.axis, 1),
        (lambda v: v * C.sequence.is_first(v) - C.sequence.is_last(v), x.axis, x.bound + 1),
        (lambda v: v - C.sequence.broadcast_as(C.sequence.last(v), v), x.axis, 2 * x.bound),
        (lambda v: C.reduce_sum(C.sequence.unpack(v, 0, True), 0), BATCH, 3 * x.bound),
    ]
    options += 3 * [(lambda v: delay(b, v, initial_state(b, x, v.shape), b.chance(0.5)), x.axis, x.bound + 1)]
    function, axis, bound = b.pick(*options)
    return b.term(function(x.var), axis, bound)


@move(2)
def select_frames(b, x):
    if x.axis not in b.axes or not x.var.shape:
        return None
    label = "part%d" % len(b.kept)
    if b.chance(0.4):
        begin, end = b.pick((0, 1), (-1, 0), (0, 0))
        return b.term(C.sequence.slice(x.var, begin, end), x.axis if begin == end else BATCH, x.bound)
    score = b.untied(b.project(x, (1,))).var
    wanted = b.term(C.element_max(C.greater(score, 0), C.sequence.is_last(score)), x.axis, 1).var
    part = b.term(C.sequence.gather(x.var, wanted), label, x.bound)
    if b.chance(0.5):
        return part
    with b.inside([part]):
        part = b.grow(1, part)
    return b.term(C.sequence.scatter(part.var, wanted), x.axis, part.bound) if part.axis == label else part


@move(4)
def recurrence(b, x):
    if not is_sequence(x):
        return None
    x = x if len(x.var.shape) == 1 else b.project(x, (b.width(),))
    width, layers = b.width(), C.layers
    options = {"init": b.initializer(), "init_bias": 0.1, "enable_self_stabilization": b.chance(0.15)}
    cell = b.pick(
        lambda: layers.LSTM(width, **options),
        lambda: layers.LSTM(width, **options),
        lambda: layers.LSTM(width, b.pick(None, b.width()), C.tanh, b.chance(0.5), **options),
        lambda: layers.GRU(width, **options),
        lambda: layers.RNNStep(width, activation=b.pick(C.tanh, C.relu, C.sigmoid), **options),
    )()
    backwards, shapes = b.chance(0.4), [(width,)] + [var.shape for var in cell.outputs[1:]]
    if len(shapes) == 1 and b.chance(0.3):
        start = b.like((width,), b.pick(BATCH, STATIC))
        if start:
            return b.term(layers.RecurrenceFrom(cell, backwards)(start.var, x.var), x.axis, 3)
    start = b.pick(0, 0, 0.2)
    if b.chance(0.25):
        return b.term(layers.Fold(cell, backwards, start)(x.var), BATCH, 3)
    states = layers.Recurrence(cell, backwards, start, return_full_state=b.chance(0.3))(x.var)
    b.pool += [b.term(states, x.axis, 3)._replace(var=var) for var in states.outputs[1:]]
    return b.term(states, x.axis, 3)


@move(4)
def loop(b, x):
    """A hand-made cycle through one or two states, whose step is itself a random graph."""
    if not is_sequence(x) or b.depth > 1:
        return None
    backwards = b.chance(0.4)
    shapes = [b.pick(x.var.shape or (1,), b.shape()) for _ in range(b.pick(1, 1, 2))]
    holes = [C.placeholder(shape, x.var.dynamic_axes) for shape in shapes]
    starts = [initial_state(b, x, shape) for shape in shapes]
    earlier = [b.term(delay(b, hole, start, backwards), x.axis, 1) for hole, start in zip(holes, starts)]
    alone = any(getattr(start, "dynamic_axes", ()) for start in starts)
    outside = [term for term in b.pool if term.axis == STATIC or (term.axis == x.axis and not alone)]
    states = []
    with b.inside(outside + earlier, in_loop=True, closed=b.closed or alone):
        for shape, own, source in zip(shapes, earlier, earlier[::-1]):
            inner = b.project(b.grow(b.between(0, 3), source), shape)
            total = b.project(x, shape).var + inner.var * (1 / max(inner.bound, 1.0))
            total = total + own.var * b.weight(shape[-1:], 0.5) if b.chance(0.5) else total
            states.append(b.term(b.pick(C.tanh, C.sigmoid, C.sin)(total), x.axis, 1))
    closed = C.combine([state.var for state in states])
    b.kept.append(closed.replace_placeholders({hole: state.var for hole, state in zip(holes, states)}))
    b.pool += states[1:] + [b.pick(earlier[0], states[0])]
    return states[0]


# Blocks and clones


def body(b, operands):
    """Placeholders like the operands, and the last term of a small graph over them."""
    holes = [term._replace(var=C.placeholder(term.var.shape, term.var.dynamic_axes)) for term in operands]
    with b.inside(list(holes), closed=True, weights=list(b.weights)):
        start = holes[0] if len(holes) == 1 else b.term(holes[0].var * holes[1].var, holes[0].axis, 6)
        return [hole.var for hole in holes], b.grow(b.between(1, 3), start)


@move(2, stepwise=True)
def block(b, x):
    if b.depth > 1 or x.axis == STATIC:
        return None
    other = b.like(x.var.shape, x.axis) if b.chance(0.4) else None
    operands = [x] if other is None or other.var == x.var else [x, other]
    holes, result = body(b, operands)
    pairs = [(hole, term.var) for hole, term in zip(holes, operands)]
    return b.term(C.as_block(C.combine([result.var]), pairs, "Random", "block"), result.axis, result.bound)


@move(2)
def clone(b, x):
    if b.depth or x.axis == STATIC:
        return None
    method = b.pick("share", "clone", "freeze")
    if b.chance(0.5) and x.var.is_output and x.axis in (BATCH, "time", "other"):
        whole = C.combine([x.var])
        copy = b.term(whole.clone(method, {var: var for var in whole.arguments}), x.axis, x.bound)
        return b.term(C.sin(copy.var) + x.var, x.axis, x.bound + 1)
    (hole,), result = body(b, [x])
    template = C.combine([result.var])
    first = b.term(template.clone(method, {hole: x.var}), result.axis, result.bound)
    b.pool.append(first)
    second = template.clone("share", {hole: b.term(C.cos(x.var), x.axis, 1).var})
    return b.term(second, result.axis if result.axis in (BATCH, x.axis) else result.axis + "b", result.bound)


class Graph:
    """A random `model`, the `moves` that made it, and data for it."""

    def __init__(self, seed, model, builder):
        self.seed, self.model, self.moves, self._builder = seed, model, builder.moves, builder

    def data(self, batch=None, longest=None, ragged=True):
        """Data by input name: an array or sparse matrix for a batch, and a list of them for sequences."""
        random = np.random.RandomState(self.seed)
        batch, longest = batch or random.randint(1, 6), longest or random.randint(1, 8)
        ragged = ragged and random.uniform() < 0.8
        lengths = {axis: random.randint(1 if ragged else longest, longest + 1, batch) for axis in ("time", "other")}

        def rows(feature, count):
            if feature.sparse:
                return scipy.sparse.csr_matrix(
                    np.eye(feature.shape[0], dtype=np.float32)[random.randint(feature.shape[0], size=count)]
                )
            return random.uniform(-1, 1, (count,) + feature.shape).astype(np.float32)

        return {
            feature.name: rows(feature, batch)
            if feature.axis == BATCH
            else [rows(feature, length) for length in lengths[feature.axis]]
            for feature in self._builder.features
        }

    def feed(self, model, **sizes):
        """`data` for the arguments of `model`, which may be a copy of this graph's."""
        data = self.data(**sizes)
        return {var: data[var.name] for var in model.arguments}


def build(seed):
    """The graph of this seed. It has one to three outputs, each with a batch axis."""
    b = Builder(seed)
    b.pool.append(b.input(b.shape(), b.pick(BATCH, "time", "time")))
    b.grow(b.between(2, 9))
    terms = [term for term in b.pool if term.var.is_output and term.axis != STATIC] or b.pool[:1]
    last = terms[-1]
    for term in terms[:-1]:
        if (term.axis == last.axis or (term.axis == BATCH and is_sequence(last))) and b.chance(0.3):
            last = b.term(last.var + b.project(term, last.var.shape or (1,)).var, last.axis, last.bound + term.bound)
    chosen = [last.var if last.var.is_output else C.tanh(last.var).output]
    for _ in range(b.pick(0, 0, 1, 2)):
        var = b.pick(*terms).var
        chosen += [var] if var.is_output and var not in chosen else []
    return Graph(seed, C.combine(chosen), b)


def pieces(value):
    """A result as a list of dense arrays, one for each sample or sequence."""
    return [np.asarray(piece.toarray() if scipy.sparse.issparse(piece) else piece) for piece in value]


def gradient_pieces(var, value):
    if not var.is_parameter:
        return pieces(value.as_sequences(var) if len(var.dynamic_axes) > 1 else value.asarray())
    if not value.is_sparse:
        return [value.asarray()]
    # 2.7 cannot make an array of a gradient that has only some rows, but its learners can apply one.
    total = C.parameter(var.shape, 0)
    C.sgd([total], C.learning_parameter_schedule_per_sample(1)).update({total: value.data}, 1)
    return [-total.value]


def observe(graph, model=None, gradients=True, **sizes):
    """What `model` is and computes, by label: text, or a list of arrays.

    Gradients come from training passes, which move the statistics of batch normalization. Save a model first.
    """
    model = graph.model if model is None else model
    outputs, feed = list(model.outputs), graph.feed(model, **sizes)
    seen = collections.OrderedDict()
    seen["outputs"] = str([(var.shape, len(var.dynamic_axes)) for var in outputs])
    seen["arguments"] = " ".join(var.name for var in model.arguments)
    seen["parameters"] = str([(var.name, var.shape) for var in model.parameters])
    values = model.forward(feed, outputs)[1]
    for number, output in enumerate(outputs):
        seen["output %d" % number] = pieces(values[output])
    for number, output in enumerate(outputs if gradients else []):
        reached = C.combine([output]).inputs
        leaves = [var for var in model.parameters + model.arguments if var.needs_gradient and var in reached]
        if not leaves:
            continue
        whole = C.combine(outputs)  # 2.7 lets a Function have only one root of gradients in its life.
        state, values = whole.forward(feed, outputs, {output})
        seen["training output %d" % number] = pieces(values[output])
        random = np.random.RandomState(number)
        root = [random.uniform(-1, 1, piece.shape).astype(np.float32) for piece in pieces(values[output])]
        root = root if len(output.dynamic_axes) > 1 else np.array(root)
        found = whole.backward(state, {output: root}, set(leaves), as_numpy=False)
        for place, var in enumerate(leaves):
            label = "gradient of output %d by leaf %d (%s)" % (number, place, var.name)
            seen[label] = gradient_pieces(var, found[var])
    return seen


def differences(got, want, tolerance=1e-4):
    """A line for each label on which two observations differ. Errors are relative to an array's largest value, or 1."""
    lines = []
    for label in list(got) + [label for label in want if label not in got]:
        mine, theirs = got.get(label), want.get(label)
        if mine is None or theirs is None:
            lines.append("%s: %s" % (label, "missing" if mine is None else "unexpected %.300s" % mine))
        elif isinstance(mine, str):
            lines += ["%s: %s, expected %s" % (label, mine, theirs)] if mine != theirs else []
        elif [a.shape for a in mine] != [a.shape for a in theirs]:
            lines.append("%s: shapes %s, expected %s" % (label, [a.shape for a in mine], [a.shape for a in theirs]))
        else:
            error = np.max([np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in zip(mine, theirs)])
            lines += [] if error <= tolerance else ["%s: off by %.2g" % (label, error)]
    return lines

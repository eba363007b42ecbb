"""The state of a graph that is being grown: its random choices, and the terms that moves build on."""

import collections
import contextlib

import numpy as np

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
        self.depth, self.in_loop, self.closed, self.shortest = 0, False, False, 1
        self.everyday = self.chance(0.4)
        """Whether to keep to the ops of everyday networks, which are the ones that have fast paths."""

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
            skipped = not stepwise and (self.in_loop or (self.everyday and self.chance(0.6)))
            made = None if skipped else function(self, x)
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

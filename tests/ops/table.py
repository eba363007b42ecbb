"""One line per op: its values against a NumPy twin and its gradients, in each element type and on each path.

    test_sums = table(
        plus=Row(C.plus, np.add, batch(2, 3), static(3)),
        total=Row(C.sequence.reduce_sum, lambda x: x.sum(0), sequences(3)),
        kink=Row(C.relu, lambda x: np.maximum(x, 0), given([0, 1]), gradients=[[0, 1]]),
    )

The twin gets one item of the minibatch at a time, where a sequence is `[steps, *shape]`. With `whole=True` it gets
each operand at once: an array with the batch axis first, or a list of sequences. It returns a tuple for several
outputs. Gradients are checked by finite differences in float64, and the other types against float64. Where CNTK's
gradient is not the derivative, `gradients` states that of the output's sum for each operand that has one.

In float32 a row has to run as native code, or with `native=False` has not to. It fails if that is wrong either way.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, on_both_paths

TOLERANCES = {np.float64: 1e-7, np.float32: 1e-4, np.float16: 2e-2}
LENGTHS = (3, 1, 2)
STEP = 1e-6


class Operand(NamedTuple):
    """An input with 0, 1 or 2 dynamic axes. Without `values` it gets distinct numbers from `low` to `high`."""

    shape: tuple
    axes: int
    low: float = -1
    high: float = 1
    values: Any = None
    needs_gradient: bool = True
    lengths: tuple = LENGTHS

    def variable(self, dtype):
        axes = C.Axis.default_input_variable_dynamic_axes()[: self.axes]
        return C.input_variable(self.shape, dtype, self.needs_gradient, dynamic_axes=list(axes))

    def rows(self, random):
        """All its data in one array, with sequences joined. Drawn numbers are exact in float16."""
        if self.values is not None:
            return np.array(self.values, np.float64)
        shape = (*[(), (len(self.lengths),), (sum(self.lengths),)][self.axes], *self.shape)
        size = int(np.prod(shape))
        places = (random.permutation(size) + random.uniform(0.2, 0.8, size)) / size
        return (self.low + places * (self.high - self.low)).astype(np.float16).astype(np.float64).reshape(shape)

    def feed(self, rows):
        return np.split(rows, np.cumsum(self.lengths)[:-1]) if self.axes == 2 else rows


def static(*shape, **details):
    """An operand without dynamic axes."""
    return Operand(shape, 0, **details)


def batch(*shape, **details):
    """An operand with a batch axis."""
    return Operand(shape, 1, **details)


def sequences(*shape, **details):
    """An operand with a sequence axis; the lengths are `LENGTHS` unless `lengths` is given."""
    return Operand(shape, 2, **details)


def given(values, axes=0, needs_gradient=True, lengths=LENGTHS):
    """An operand with this data, whose first axis holds the items or frames if `axes` is 1 or 2."""
    return Operand(np.shape(values)[bool(axes) :], axes, 0, 0, values, needs_gradient, lengths)


def fixed(values, axes=0, lengths=LENGTHS):
    """Like `given`, for indices, flags and whatever else has no gradient."""
    return given(values, axes, False, lengths)


def _joined(value):
    if isinstance(value, list):
        return np.concatenate([_joined(part) for part in value])
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


class Row:
    """`build(*variables)` must compute `twin(*arrays)`. A `tolerance` widens those of `TOLERANCES`."""

    def __init__(
        self, build, twin, *operands, gradients=None, whole=False, dtypes=tuple(TOLERANCES), tolerance=0, native=True
    ):
        self.build, self.twin, self.operands, self.native = build, twin, operands, native
        self.gradients, self.whole, self.dtypes, self.tolerance = gradients, whole, dtypes, tolerance

    def check(self):
        """Run every check. The first element type is the one for finite differences, if it is float64."""
        random = np.random.RandomState(0)
        data = [operand.rows(random) for operand in self.operands]
        expected, wanted = self._expected(data), self.gradients
        seed = random.uniform(0.5, 1, expected[0].shape) if wanted is None else np.ones(expected[0].shape)
        for dtype in self.dtypes:
            run, tolerance = _Run(self, dtype), max(TOLERANCES[dtype], self.tolerance)
            native = self.native and dtype is np.float32
            values = on_both_paths(lambda run=run: run.values(data), tolerance, native)
            assert [value.dtype for value in values] == [output.dtype for output in run.function.outputs]
            assert_close(values, expected, tolerance)
            for output, value in zip(run.function.outputs, values, strict=True):
                sizes = value.shape[bool(output.dynamic_axes) :]
                assert all(size in (own, C.FreeDimension) for size, own in zip(output.shape, sizes, strict=True))
            if not run.wrt:
                continue
            gradients = on_both_paths(lambda run=run: run.gradients(data, seed), tolerance, native)
            if wanted is None and dtype is np.float64:
                self._check_slopes(run, data, seed, gradients, random)
            wanted = gradients if wanted is None else wanted
            assert_close(gradients, wanted, tolerance)

    def _expected(self, data):
        feeds = [operand.feed(rows) for operand, rows in zip(self.operands, data, strict=True)]
        dynamic = [feed for operand, feed in zip(self.operands, feeds, strict=True) if operand.axes]
        if self.whole or not dynamic:
            result = self.twin(*feeds)
            return [_joined(each) for each in (result if isinstance(result, tuple) else (result,))]
        results = [
            self.twin(
                *(feed[item] if operand.axes else feed for operand, feed in zip(self.operands, feeds, strict=True))
            )
            for item in range(len(dynamic[0]))
        ]
        columns = zip(*(each if isinstance(each, tuple) else (each,) for each in results), strict=True)
        outputs = _Run(self, self.dtypes[0]).function.outputs
        joins = [np.concatenate if len(output.dynamic_axes) == 2 else np.stack for output in outputs]
        return [join(column) for join, column in zip(joins, columns, strict=True)]

    def _check_slopes(self, run, data, seed, gradients, random):
        """Each gradient must predict the change along a random direction."""
        places = [place for place, operand in enumerate(self.operands) if operand.needs_gradient]
        for place, gradient in zip(places, gradients, strict=True):
            direction = random.normal(size=data[place].shape)
            ahead, behind = (
                run.values([*data[:place], data[place] + step * direction, *data[place + 1 :]])[0]
                for step in (STEP, -STEP)
            )
            slope = ((ahead - behind) * seed).sum() / (2 * STEP)
            assert_close((gradient * direction).sum(), slope, max(1e-5, self.tolerance))


class _Run:
    """A row's function in one element type. Data goes in and comes out with sequences joined."""

    def __init__(self, row, dtype):
        self.operands, self.dtype = row.operands, dtype
        self.variables = [operand.variable(dtype) for operand in row.operands]
        self.wrt = [variable for variable in self.variables if variable.needs_gradient]
        self.function = row.build(*self.variables)

    def _feeds(self, data):
        triples = zip(self.variables, self.operands, data, strict=True)
        return {variable: operand.feed(np.asarray(rows, self.dtype)) for variable, operand, rows in triples}

    def values(self, data):
        _, values = self.function.forward(self._feeds(data), self.function.outputs)
        return [_joined(values[output]) for output in self.function.outputs]

    def gradients(self, data, seed):
        output = self.function.outputs[0]
        state, values = self.function.forward(self._feeds(data), [output], {output})
        seed = np.asarray(seed, output.dtype)
        if len(output.dynamic_axes) == 2:
            seed = np.split(seed, np.cumsum([part.shape[0] for part in values[output]])[:-1])
        gradients = self.function.backward(state, {output: seed}, set(self.wrt))
        return [_joined(gradients[variable]) for variable in self.wrt]


def table(**rows):
    """A test with one case for each row."""

    @pytest.mark.parametrize("row", list(rows.values()), ids=list(rows))
    def test(row):
        row.check()

    return test

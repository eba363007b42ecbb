"""Gathering from a table in native code, against the interpreter."""

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, noise, on_both_paths


@pytest.mark.parametrize("row", [(), (3,), (2, 19)])
@pytest.mark.parametrize("places", [(), (4,), (2, 3)])
@pytest.mark.parametrize("is_sequence", [False, True])
def test_values_and_gradients(memory, three_threads, row, places, is_sequence):
    table, x = C.parameter(init=noise(5, *row)), (C.sequence if is_sequence else C).input_variable(places)
    z = C.tanh(C.gather(table, x)) * C.gather(table * 2, C.constant(np.full(places, 3)))
    indices = [abs(noise(count, *places)) % 1 * 5.9 - 0.9 for count in (6, 1, 3)]
    feed = {x: indices if is_sequence else indices[0]}
    on_both_paths(lambda: (z.eval(feed), z.grad(feed, [table])), native=True)


@pytest.mark.parametrize("index", [-1, 5, np.nan, np.inf])
def test_an_index_outside_the_table_is_refused(index):
    table = noise(5, 3)
    z = C.gather(table, C.input_variable(2))
    with pytest.raises(ValueError, match=f"the index {index} is outside an axis of size 5"):
        z.eval(np.float32([[0, index]]))
    assert_close(z.eval(np.float32([[4, 0]])), table[None, [4, 0]])

"""Reductions of infinities and NaN, as a diverged or masked model has them."""

import numpy as np
import pytest

import cntk as C
from tests.helpers import assert_close, on_both_paths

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

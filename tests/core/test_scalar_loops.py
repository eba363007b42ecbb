"""Compiled scalar loops against Python. The readers' tests run their own loops in both forms too."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntk._native.scalar_loops import Loop


@Loop
def mixed(numbers, divisor, out):
    total, count = 0.0, 0
    for at in range(1, len(numbers)):
        if not numbers[at] or numbers[at] == numbers[-1] != 3:
            continue
        if -9 < numbers[at] < -7:
            break
        count += numbers[at] // divisor + (numbers[at] % divisor | 8) + (numbers[at] > 2 and divisor)
        total, out[at] = total + min(numbers[at] / 3, 2), max(total, 0.1) ** 0.5 if at & 1 else math.log(at)
    return total, count


@given(st.lists(st.integers(-20, 20), max_size=9), st.integers(1, 7), st.sampled_from([np.int8, np.int64]))
def test_both_forms_give_the_same(numbers, divisor, dtype):
    ours, pythons = np.zeros((2, len(numbers)), np.float32)
    assert mixed.compiled(dtype(numbers), divisor, ours) == mixed.interpreted(dtype(numbers), divisor, pythons)
    assert ours.tolist() == pythons.tolist()


@Loop
def last(numbers):
    return numbers[-1]


@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 255), (np.uint32, 2**32 - 1), (bool, 1), (np.float64, 0.1)])
def test_an_element_keeps_its_value(dtype, value):
    assert last.compiled(np.array([0, value], dtype)) == value


def test_a_strided_vector_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        last.compiled(np.zeros(4)[::2])


def test_what_cannot_be_translated_is_named():
    with pytest.raises(TypeError, match=r"abs\(x\)"):

        @Loop
        def size(x):
            return abs(x)

        size.compiled(1)


def test_a_system_that_forbids_generated_code_interprets(no_executable_memory):
    with pytest.warns(UserWarning, match="no executable memory"):
        assert Loop(last._function).compiled(np.arange(3)) == 2

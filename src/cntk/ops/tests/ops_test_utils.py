"""Checking an op's values and gradients against expected ones. A mismatch raises AssertionError."""

import importlib
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import cntk as C
from cntk.device import cpu, gpu
from cntk.internal import sanitize_dtype_cntk as sanitize_dtype_cntk
from cntk.internal.utils import eval as cntk_eval
from cntk.ops import constant
from cntk.ops.functions import Function as Function
from cntk.tests.test_utils import *  # noqa: F403
from cntk.tests.test_utils import PRECISION_TO_TYPE, TOLERANCE_ABSOLUTE

_UNARY: dict[Any, Any] = {"-": operator.neg, "+": operator.pos}
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "@": operator.matmul}


def cntk_device(device_id: int) -> C.DeviceDescriptor:
    """The device with this number in CNTK 1: -1 is the CPU, and GPUs count from 0."""
    return cpu() if device_id == -1 else gpu(device_id)


def os_process() -> Any:
    """This process, for `mem_used`. Needs the package psutil."""
    return importlib.import_module("psutil").Process()


def mem_used(process: Any) -> int:
    """The resident memory of a process, in bytes."""
    return process.memory_info().rss


def _assert_close(actual: Any, expected: Any) -> None:
    if np.shape(actual) != np.shape(expected):
        raise AssertionError(f"Expected shape {np.shape(expected)}, got {np.shape(actual)}.")
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=TOLERANCE_ABSOLUTE, equal_nan=False)


def unittest_helper(
    root_node: Function,
    forward_input: Any,
    expected_forward: Any,
    expected_backward: Mapping[Any, Any] | None,
    device_id: int = -1,
    precision: str = "float",
) -> None:
    """Check the only output item by item, and the gradient of its sum for each key of `expected_backward`."""
    values, gradients = cntk_eval(
        root_node, forward_input, precision, cntk_device(device_id), expected_backward is not None, expected_backward
    )
    value = values[root_node.output]
    pairs = list(zip(value if isinstance(value, list) else np.atleast_1d(value), expected_forward, strict=False))
    for variable, gradient in (gradients or {}).items():
        expected = (expected_backward or {})[variable]
        pairs += zip(gradient, expected, strict=True) if isinstance(gradient, list) else [(gradient, expected)]
    for actual, expected in pairs:
        _assert_close(actual, expected)


def _fed(data: np.ndarray, name: str) -> C.Variable:
    return C.input_variable(data.shape[1:], data.dtype, needs_gradient=True, name=name)


def _test_unary_op(
    precision: str,
    device_id: int,
    op_func: Any,
    value: Any,
    expected_forward: Any,
    expected_backward_all: Mapping[str, Any] | None,
    op_param_dict: Mapping[str, Any] | None = None,
) -> None:
    """Check a function, or an operator's sign, on one sample. The expected gradient is under `arg`."""
    batch = np.asarray(value, PRECISION_TO_TYPE[precision])[None]
    x = _fed(batch, "a")
    result = _UNARY.get(op_func, op_func)(x, **op_param_dict or {})
    gradients = None if expected_backward_all is None else {x: expected_backward_all["arg"]}
    unittest_helper(result, {x: batch}, expected_forward, gradients, device_id, precision)


def _test_binary_op(
    precision: str,
    device_id: int,
    op_func: Any,
    left_operand: Any,
    right_operand: Any,
    expected_forward: Any,
    expected_backward_all: Mapping[str, Any],
    wrap_batch_seq: bool = True,
    op_param_dict: Mapping[str, Any] | None = None,
    batch_size_greater_than_one: bool = False,
) -> None:
    """Check an op on two inputs, and for single samples also with either operand as a constant.

    The expected gradients are under `left_arg` and `right_arg`.
    """
    given = [np.asarray(operand, PRECISION_TO_TYPE[precision]) for operand in (left_operand, right_operand)]
    batches = given if batch_size_greater_than_one else [sample[None] for sample in given]
    left, right = inputs = list(map(_fed, batches, "ab"))
    data = dict(zip(inputs, batches if wrap_batch_seq else given, strict=True))
    gradients = {left: expected_backward_all["left_arg"], right: expected_backward_all["right_arg"]}
    trials = [(left, right)]
    if not batch_size_greater_than_one:
        device = cntk_device(device_id)
        trials += [(left, constant(given[1], device=device)), (constant(given[0], device=device), right)]
    for operands in trials:
        result = _BINARY.get(op_func, op_func)(*operands, **op_param_dict or {})
        fed = [operand for operand in operands if operand.is_input]
        expected = {operand: gradients[operand] for operand in fed}
        unittest_helper(result, {each: data[each] for each in fed}, expected_forward, expected, device_id, precision)


def batch_dense_to_sparse(batch: Iterable[Any], dynamic_axis: Any = "") -> tuple[list[Any], list[Any], Any]:
    """The column-major positions and the values of each item's non-zero elements, and the shape of one sample."""
    items = [np.atleast_1d(item) for item in batch]
    shapes = {item.shape[1:] if dynamic_axis else item.shape for item in items}
    if len(shapes) != 1:
        raise ValueError(f"The samples must have one shape, got {sorted(shapes)}.")
    flat = [item.ravel("F") for item in items]
    return [list(np.flatnonzero(row)) for row in flat], [list(row[row != 0]) for row in flat], shapes.pop()


def remove_np_array_in_list(arr: Any, l: list[Any]) -> None:  # noqa: E741
    """Remove the first item that is close to `arr`, or raise ValueError."""
    del l[[np.allclose(item, arr, atol=TOLERANCE_ABSOLUTE) for item in l].index(True)]


def compare_lists_of_np_arrays(first_list: Iterable[Any], second_list: Iterable[Any]) -> bool:
    """Whether two lists hold nearly the same arrays, in any order."""
    unmatched = list(second_list)
    for array in first_list:
        try:
            remove_np_array_in_list(array, unmatched)
        except ValueError:
            return False
    return not unmatched

"""The helpers under `cntk.tests` and `cntk.ops.tests`, which tutorials and client libraries import."""

import subprocess
import sys

import numpy as np
import pytest

import cntk as C
from cntk.ops.tests import ops_test_utils as helpers
from cntk.tests import onnx_test_helper, onnx_verify_helper, test_utils


def test_they_need_no_pytest():
    script = "import sys, cntk.ops.tests.ops_test_utils"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'pytest' not in sys.modules"], check=True)


def test_the_device_comes_from_the_environment(monkeypatch):
    chosen = []
    monkeypatch.setattr(C, "try_set_default_device", chosen.append)
    monkeypatch.delenv("TEST_DEVICE", raising=False)
    test_utils.set_device_from_pytest_env()
    monkeypatch.setenv("TEST_DEVICE", "cpu")
    test_utils.set_device_from_pytest_env()
    assert chosen == [helpers.cntk_device(-1)] == [C.cpu()]


def test_sparse_data_there_and_back():
    rows = np.float32([[0, 2, 0], [1, 0, 0]])
    value = C.Value.create(C.input_variable(3, is_sparse=True), test_utils._to_csr(rows))
    assert test_utils._to_dense(value).tolist() == rows.tolist()
    assert helpers.batch_dense_to_sparse([rows]) == ([[1, 2]], [[1, 2]], (2, 3))


@pytest.mark.parametrize(
    ("value", "left", "is_right"),
    [([3, 8], [3, 4], True), ([3, 9], [3, 4], False), ([3, 8], [3, 5], False), ([[3, 8]], [3, 4], False)],
)
def test_a_binary_op_is_held_to_its_values_gradients_and_shapes(value, left, is_right):
    arguments = "double", -1, "*", [1, 2], [3, 4], [value], {"left_arg": [left], "right_arg": [[1, 2]]}
    if is_right:
        helpers._test_binary_op(*arguments)
    else:
        with pytest.raises(AssertionError):
            helpers._test_binary_op(*arguments)


def test_a_unary_op_is_held_to_its_gradient():
    helpers._test_unary_op("float", -1, C.square, [3], [[9]], {"arg": [[6]]})
    with pytest.raises(AssertionError):
        helpers._test_unary_op("float", -1, "-", [3], [[-3]], {"arg": [[1]]})


def test_lists_of_arrays_match_in_any_order():
    a, b = np.ones(2), np.zeros(2)
    matches = [helpers.compare_lists_of_np_arrays([a, b], other) for other in ([b, a], [a, a], [a, b, b])]
    assert matches == [True, False, False]


def test_an_onnx_case_is_saved_and_held_to_its_outputs(tmp_path):
    model = C.layers.Recurrence(C.layers.GRU(2))(C.sequence.input_variable(4))
    data = onnx_verify_helper.generate_sequence_data(1, 3, 4)
    onnx_test_helper.save_onnx_model_with_validation_data(tmp_path, model, [data], "gru")
    assert sorted(path.name for path in tmp_path.glob("test_gru/*/*.pb")) == ["input_0.pb", "output_0.pb"]
    make = onnx_test_helper.create_and_populate_onnx_test_case_with_model_conversion
    _, graph, _, folder = make(model, tmp_path, "wrong", None)
    with pytest.raises(AssertionError, match="does not give"):
        onnx_test_helper.save_test_data(model, graph, folder, data, np.array(model.eval(data)) + 1, "wrong", tmp_path)

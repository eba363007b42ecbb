"""Data for tests of ONNX export, and checking a saved test case with ONNX Runtime."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from cntk._base.extras import require


def verify_results_with_onnxruntime(model_name: str, model_dir: Any) -> int:
    """Run the case in the folder `test_<model_name>`, and count the data sets whose outputs differ from those saved."""
    onnx = require("onnx", "onnx", "Checking an ONNX test case")
    from cntk._onnx.runtime import Session

    case = Path(os.fspath(model_dir), f"test_{model_name}")
    session = Session(case / f"{model_name}.onnx", model_name)

    def tensors(folder: Path, role: str) -> dict[str, np.ndarray]:
        saved = [onnx.load_tensor(str(path)) for path in folder.glob(f"{role}_*.pb")]
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in saved}

    def agrees(folder: Path) -> bool:
        expected = tensors(folder, "output")
        pairs = zip(session.run(tensors(folder, "input"), list(expected)), expected.values(), strict=True)
        return all(got.size == want.size and np.allclose(got.ravel(), want.ravel(), 1e-3, 1e-3) for got, want in pairs)

    return sum(not agrees(folder) for folder in case.glob("test_data_set_*"))


def get_onnx_test_runner_callscript(model_name: str, model_dir: Any) -> str:
    """The command with which ONNX Runtime's own runner checks a case."""
    return f"onnx_test_runner.exe -n {model_name} {model_dir}"


def _classes(count: int, feature_size: int) -> np.ndarray:
    return np.random.RandomState(0).randint(feature_size, size=count)


def generate_sparse_data_non_seq(batch_size: int, feature_size: int) -> Any:
    """A CSR matrix of random one-hot rows, the same on each call."""
    parts = np.ones(batch_size, np.float32), _classes(batch_size, feature_size), np.arange(batch_size + 1)
    return scipy.sparse.csr_matrix(parts, (batch_size, feature_size))


def generate_sparse_data(batch_size: int, seq_len: int, feature_size: int) -> list[Any]:
    """Equal sequences of such rows."""
    return [generate_sparse_data_non_seq(seq_len, feature_size) for _ in range(batch_size)]


def generate_sequence_data(batch_size: int, seq_len: int, feature_size: int, input_as_index: bool = False) -> Any:
    """The same sequences as one dense array, of one-hot rows or of class numbers."""
    rows = generate_sparse_data_non_seq(seq_len, feature_size)
    return np.array([rows.indices if input_as_index else rows.toarray()] * batch_size, np.float32)


def generate_sequential_data(tensor_shape: Any) -> np.ndarray:
    """The numbers from 0 up, in this shape."""
    return np.arange(math.prod(tensor_shape), dtype=np.float32).reshape(tensor_shape)

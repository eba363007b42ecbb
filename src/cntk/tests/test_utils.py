"""Choosing the device and the element type in notebooks and tests."""

import os
import sys
from typing import Any

import numpy as np
import scipy as sp

import cntk as C

AA = np.asarray
PRECISION_TO_TYPE = {"float": np.float32, "double": np.float64}
TOLERANCE_ABSOLUTE = 1e-6

# Notebooks import this module too, and they need not have pytest.
if "pytest" in sys.modules:
    import pytest

    @pytest.fixture(params=list(PRECISION_TO_TYPE))
    def precision(request: Any) -> str:
        """Runs a test once for each key of `PRECISION_TO_TYPE`."""
        return request.param


def set_device_from_pytest_env() -> None:
    """Use the CPU if `TEST_DEVICE` is `cpu`, and the first GPU if it is anything else. Unset, it changes nothing."""
    wanted = os.environ.get("TEST_DEVICE")
    if wanted is not None:
        C.try_set_default_device(C.cpu() if wanted == "cpu" else C.gpu(0))


def _to_dense(val: Any, is_sequence: bool = False) -> Any:
    """A sparse Value as an array, or as an array for each sequence."""
    make, leading = (C.sequence.input_variable, 2) if is_sequence else (C.input_variable, 1)
    return C.times(make(val.shape[leading:], is_sparse=True), np.eye(val.shape[-1], dtype=np.float32)).eval(val)


def _to_csr(data: Any) -> Any:
    """A float32 CSR matrix with a row for each vector along the last axis."""
    return sp.sparse.csr_matrix(np.reshape(data, (-1, np.shape(data)[-1])), dtype=np.float32)

"""The check of a converted model: ONNX's checker, then ONNX Runtime against the source's results.

It needs ONNX, ONNX Runtime and NumPy alone, so it serves sources of any kind.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-3}
"""The error that an output may have, as a share of its largest magnitude."""

_LEAST_SCALE = 1e-2


class Case(NamedTuple):
    """Inputs by name, and what the source model gives for them: by name, or for all outputs in order."""

    feeds: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray] | Sequence[np.ndarray]


class CheckFailed(RuntimeError):
    """A converted model that is not valid, does not run, or does not agree with its source."""


def open_session(model: onnx.ModelProto | str | os.PathLike[str]) -> onnxruntime.InferenceSession:
    """Load a model that has passed ONNX's checker, shapes included, into ONNX Runtime."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else os.fspath(model)
    try:
        onnx.checker.check_model(source, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise CheckFailed(f"the ONNX checker rejects the result: {error}") from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions share no narrower base.
        raise CheckFailed(f"ONNX Runtime cannot load the result: {error}") from error


def _error(name: str, got: np.ndarray, want: np.ndarray, tolerance: float | None) -> float:
    if got.shape != want.shape:
        raise CheckFailed(f"the output {name!r} has the shape {got.shape}, and {want.shape} in the source model")
    share = TOLERANCES.get(got.dtype.name, 0) if tolerance is None else tolerance
    got, want = got.astype(np.float64), want.astype(np.float64)
    differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
    error = float(np.abs(got[differs] - want[differs]).max(initial=0))
    allowed = share * float(np.abs(want[np.isfinite(want)]).max(initial=_LEAST_SCALE))
    if not error <= allowed:
        raise CheckFailed(f"the output {name!r} is off by {error:.3g} in ONNX Runtime, and {allowed:.3g} is allowed")
    return error


def check_model(
    model: onnx.ModelProto | str | os.PathLike[str], cases: Sequence[Case] = (), tolerance: float | None = None
) -> float:
    """The largest absolute error over all cases. Raises `CheckFailed` if an output is off by more than is allowed."""
    session, largest = open_session(model), 0.0
    names = [output.name for output in session.get_outputs()]
    for feeds, expected in cases:
        try:
            results = dict(zip(names, session.run(None, dict(feeds)), strict=True))
        except Exception as error:
            raise CheckFailed(f"ONNX Runtime cannot run the result: {error}") from error
        for name, want in expected.items() if isinstance(expected, Mapping) else zip(names, expected, strict=True):
            largest = max(largest, _error(name, results[name], np.asarray(want), tolerance))
    return largest

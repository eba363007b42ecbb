"""Test inputs, and the one rule by which two forms of a model agree. ONNX is imported only to check ONNX."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from recntk.models.model import Batch, Case, Model
from recntk.spec import ModelSpec, Port, Preprocessing

if TYPE_CHECKING:
    import onnx

    from cntk._onnx.runtime import Session

TOLERANCES = {"float16": 3e-2, "float32": 1e-3, "float64": 1e-3}
"""The error that an output may have, as a share of its magnitude. Other types must be equal."""
LEAST_MAGNITUDE = 1e-2
"""An output whose values are all smaller counts as this large."""
_BATCH, _FREE_SIZE, _STEPS = 2, 32, 5


class CheckFailed(RuntimeError):
    """A converted model that is not valid, does not run, or does not agree with its source."""


def random_values(
    random: np.random.Generator, shape: Sequence[int], dtype: DTypeLike, preprocessing: Preprocessing | None = None
) -> np.ndarray:
    """Numbers from 0 to 1, which as integers index almost any table; or prepared images, if the shape is theirs."""
    values = random.random(shape)
    if np.dtype(dtype).kind in "biu":
        values = np.round(values)
    elif preprocessing and tuple(shape[-3:]) == preprocessing.shape:
        values = preprocessing.normalised(values * 255)
    return np.asarray(values).astype(dtype)


def random_batch(spec: ModelSpec) -> Batch:
    """Two items for each input. Sequences have 5 and 6 steps, and free sizes are 32."""
    random = np.random.default_rng(0)

    def item(port: Port, steps: int) -> np.ndarray:
        shape = [steps] * port.is_sequence + [size if size > 0 else _FREE_SIZE for size in port.shape]
        return random_values(random, shape, port.dtype or np.float32, spec.preprocessing)

    return [[item(port, _STEPS + at) for at in range(_BATCH)] for port in spec.inputs]


def random_feeds(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """A tensor for each input of an ONNX graph, with 2 for a free first size and 32 for the others."""
    from cntk._onnx.ports import input_ports

    random, feeds = np.random.default_rng(0), {}
    for port in input_ports(graph):
        shape = [n if isinstance(n, int) else _FREE_SIZE if at else _BATCH for at, n in enumerate(port.sizes or ())]
        feeds[port.name] = random_values(random, shape, port.dtype)
    return feeds


def largest_error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest absolute difference. It is NaN if only one side has a NaN."""
    got, want = got.astype(np.float64), want.astype(np.float64)
    differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
    return float(np.abs(got[differs] - want[differs]).max(initial=0))


def magnitude(want: np.ndarray) -> float:
    """That of which a tolerance is a share: the largest finite absolute value."""
    return float(np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=LEAST_MAGNITUDE))


def check_result(name: str, got: np.ndarray, want: np.ndarray, where: str, tolerance: float | None = None) -> float:
    """The largest error of an output. Raises `CheckFailed` if that is more than its type, or `tolerance`, allows."""
    if got.shape != want.shape:
        raise CheckFailed(
            f"the output {name!r} has the shape {got.shape} {where}, and {want.shape} in the source model"
        )
    share = max(TOLERANCES.get(x.dtype.name, 0) for x in (got, want)) * (got.dtype.kind not in "biu")
    error, allowed = largest_error(got, want), (share if tolerance is None else tolerance) * magnitude(want)
    if not error <= allowed:
        raise CheckFailed(f"the output {name!r} is off by {error:.3g} {where}, and {allowed:.3g} is allowed")
    return error


def _fitted(item: np.ndarray, source: Port, port: Port) -> np.ndarray:
    """Forms differ in axes of size 1, and in whether a model that treats each step alone takes sequences."""
    sample = port.shape if min(port.shape, default=0) >= 0 else item.shape[source.is_sequence :]
    return item.reshape((-1,) * port.is_sequence + sample)


def compare(a: Model[Any], b: Model[Any], inputs: Batch | None = None, tolerance: float | None = None) -> float:
    """Run two forms of a model, and give the largest error of `b`. Raises `CheckFailed` if they do not agree.

    Inputs and outputs are matched by their order. `inputs` is a batch for `a`, by default a random one.
    """
    for side, own, other in ("inputs", a.spec.inputs, b.spec.inputs), ("outputs", a.spec.outputs, b.spec.outputs):
        if len(own) != len(other):
            raise CheckFailed(f"{a.title} has {len(own)} {side}, and {b.title} has {len(other)}")
    inputs = random_batch(a.spec) if inputs is None else inputs
    pairs = zip(inputs, a.spec.inputs, b.spec.inputs, strict=True)
    results = b.run([[_fitted(item, source, port) for item in items] for items, source, port in pairs])
    return max(
        check_result(port.title, np.squeeze(got), np.squeeze(want), f"in {b.title}", tolerance)
        for port, given, wanted in zip(a.spec.outputs, results, a.run(inputs), strict=True)
        for got, want in zip(given, wanted, strict=True)
    )


def open_session(model: onnx.ModelProto | str | os.PathLike[str]) -> Session:
    """Load a model that has passed ONNX's checker, shapes included, into ONNX Runtime."""
    import onnx

    from cntk._onnx.runtime import Session

    try:
        onnx.checker.check_model(model, full_check=True)
        return Session(model, "the result", threads=1)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise CheckFailed(f"the ONNX checker rejects the result: {error}") from error
    except RuntimeError as error:
        raise CheckFailed(str(error)) from error


def check_onnx(
    model: onnx.ModelProto | str | os.PathLike[str], cases: Sequence[Case] = (), tolerance: float | None = None
) -> float:
    """Hold a valid ONNX model to its source's results, tensor by tensor, and give the largest error."""
    session, largest = open_session(model), 0.0
    names = session.output_names
    for feeds, expected in cases:
        try:
            results = dict(zip(names, session.run(feeds), strict=True))
        except RuntimeError as error:
            raise CheckFailed(str(error)) from error
        for name, want in expected.items() if isinstance(expected, Mapping) else zip(names, expected, strict=True):
            largest = max(largest, check_result(name, results[name], np.asarray(want), "in ONNX Runtime", tolerance))
    return largest

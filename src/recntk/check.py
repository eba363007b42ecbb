"""Test inputs, and the one rule by which two forms of a model agree. ONNX is imported only to check ONNX."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from recntk.models.model import Batch, Case, Model
from recntk.spec import ModelSpec, Port, Preprocessing, image_facts

if TYPE_CHECKING:
    import onnx

    from cntk._onnx.runtime import Session

TOLERANCES = {"float16": 3e-2, "float32": 1e-3, "float64": 1e-3}
"""The error that an output may have, as a share of its magnitude. Other types must be equal."""
LEAST_MAGNITUDE = 1e-2
"""An output whose values are all smaller counts as this large."""
MAX_DETECTIONS = 4096
"""Beyond this many, detections must come in the same order even where their scores tie."""
_SIZES = [(2, (32, 32)), (1, (64, 96)), (3, (45, 37))]
"""For each trial the batch size, and the sizes that other free axes take in turn: square, oblong and odd."""
_STEPS = 5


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


def _with_true_sizes(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inputs, in which those that tell a detector the size of its image now do."""
    size = next((x.shape[-2:] for x in inputs.values() if x.ndim > 2), (1, 1))
    facts = image_facts(size, size)
    return {name: np.resize(facts[name], x.shape).astype(x.dtype) if name in facts else x for name, x in inputs.items()}


def _narrowed(port: Port, other: Port) -> Port:
    """An input with those of its free sizes that the other form fixes."""
    if len(port.shape) != len(other.shape):
        return port
    return replace(port, shape=tuple(a if a > 0 else b for a, b in zip(port.shape, other.shape, strict=True)))


def _random_batches(spec: ModelSpec, other: ModelSpec) -> list[Batch]:
    """A batch for each trial, or only one if no size is free. Sequences have 5 steps and more."""
    random = np.random.default_rng(0)
    ports = [*map(_narrowed, spec.inputs, other.inputs)]

    def item(port: Port, steps: int, free: Sequence[int]) -> np.ndarray:
        shape = [steps] * port.is_sequence + [n if n > 0 else free[axis % 2] for axis, n in enumerate(port.shape)]
        return random_values(random, shape, port.dtype or np.float32, spec.preprocessing)

    def row(steps: int, free: Sequence[int]) -> list[np.ndarray]:
        items = [item(port, steps, free) for port in ports]
        named = _with_true_sizes({port.name: x for port, x in zip(ports, items, strict=True)})
        return [*named.values()] if len(named) == len(items) else items

    is_free = any(size <= 0 for port in ports for size in port.shape)
    return [
        [*zip(*(row(_STEPS + at, free) for at in range(count)), strict=True)]
        for count, free in _SIZES[: None if is_free else 1]
    ]


def trial_feeds(graph: onnx.GraphProto) -> list[dict[str, np.ndarray]]:
    """Random tensors for the inputs of an ONNX graph, in up to three sizes. A model need not take them all."""
    from cntk._onnx.ports import input_ports

    random, trials = np.random.default_rng(0), {}
    for count, free in _SIZES:
        feeds = {}
        for port in input_ports(graph):
            shape = [
                n if isinstance(n, int) else free[at % 2] if at else count for at, n in enumerate(port.sizes or ())
            ]
            feeds[port.name] = random_values(random, shape, port.dtype)
        trials[tuple(x.shape for x in feeds.values())] = _with_true_sizes(feeds)
    return [*trials.values()]


def largest_error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest absolute difference. It is NaN if only one side has a NaN."""
    got, want = got.astype(np.float64), want.astype(np.float64)
    differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
    return float(np.abs(got[differs] - want[differs]).max(initial=0))


def magnitude(want: np.ndarray) -> float:
    """That of which a tolerance is a share: the largest finite absolute value."""
    return float(np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=LEAST_MAGNITUDE))


def _allowed(got: np.ndarray, want: np.ndarray, tolerance: float | None) -> float:
    share = max(TOLERANCES.get(x.dtype.name, 0) for x in (got, want)) * (got.dtype.kind not in "biu")
    return (share if tolerance is None else tolerance) * magnitude(want)


def check_result(name: str, got: np.ndarray, want: np.ndarray, where: str, tolerance: float | None = None) -> float:
    """The largest error of an output. Raises `CheckFailed` if that is more than its type, or `tolerance`, allows."""
    if got.shape != want.shape:
        raise CheckFailed(
            f"the output {name!r} has the shape {got.shape} {where}, and {want.shape} in the source model"
        )
    error, allowed = largest_error(got, want), _allowed(got, want, tolerance)
    if not error <= allowed:
        raise CheckFailed(f"the output {name!r} is off by {error:.3g} {where}, and {allowed:.3g} is allowed")
    return error


class Pair(NamedTuple):
    """An output as both forms give it."""

    name: str
    got: np.ndarray
    want: np.ndarray


def _fields(pair: Pair) -> list[Pair]:
    """Rows of (class, score, box) as those three, since pixels would dwarf the others. Anything else stays whole."""
    name, got, want = pair
    is_table = got.shape == want.shape and want.ndim > 1 and want.shape[-1] == 6 and want.dtype.kind == "f"
    if not (is_table and _are_scores(want[..., 1]) and (want[..., 0] == want[..., 0].round()).all()):
        return [pair]
    return [Pair(name, got[..., at], want[..., at]) for at in (0, 1, slice(2, None))]


def _are_scores(x: np.ndarray) -> bool:
    return x.dtype.kind == "f" and bool(((x >= 0) & (x <= 1)).all())


def _with_ties_matched(pairs: Sequence[Pair], tolerance: float | None) -> Sequence[Pair]:
    """A detector's outputs, with the rows of `got` that have equal scores put in the order of `want`.

    The outputs of a detector are boxes, and whatever else has a row for each box, with scores among that.
    """
    rows = next((want.shape[:-1] for _, _, want in pairs if want.ndim > 1 and want.shape[-1] == 4), ())
    count = math.prod(rows)
    if not 1 < count <= MAX_DETECTIONS or any(got.shape != want.shape for _, got, want in pairs):
        return pairs
    tables = {
        at: (got.reshape(count, -1), want.reshape(count, -1))
        for at, (_, got, want) in enumerate(pairs)
        if want.size and want.shape[: len(rows)] == rows
    }
    scores = [(got, want) for got, want in tables.values() if want.shape[1] == 1 and _are_scores(want)]
    if not scores or any(not largest_error(*both) <= _allowed(*both, tolerance) for both in scores[-1:]):
        return pairs
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    narrow = [(got, want) for got, want in tables.values() if want.shape[1] <= 4]
    distances = sum(np.nan_to_num(cdist(want, got, "chebyshev"), posinf=0) / magnitude(want) for got, want in narrow)
    order = linear_sum_assignment(distances)[1]
    return [
        pair._replace(got=tables[at][0][order].reshape(pair.got.shape)) if at in tables else pair
        for at, pair in enumerate(pairs)
    ]


def check_results(pairs: Iterable[Pair], where: str, tolerance: float | None = None) -> float:
    """As `check_result`, for all outputs of one run. Detections whose scores tie may come in any order."""
    fields = [field for pair in pairs for field in _fields(pair)]
    try:
        return max((check_result(*field, where, tolerance) for field in fields), default=0.0)
    except CheckFailed:
        return max(check_result(*field, where, tolerance) for field in _with_ties_matched(fields, tolerance))


def _fitted(item: np.ndarray, source: Port, port: Port) -> np.ndarray:
    """Forms differ in axes of size 1, and in whether a model that treats each step alone takes sequences."""
    sample = port.shape if min(port.shape, default=0) >= 0 else item.shape[source.is_sequence :]
    return item.reshape((-1,) * port.is_sequence + sample)


def compare(a: Model[Any], b: Model[Any], inputs: Batch | None = None, tolerance: float | None = None) -> float:
    """Run two forms of a model, and give the largest error of `b`. Raises `CheckFailed` if they do not agree.

    Inputs and outputs are matched by their order. `inputs` is a batch for `a`, by default random ones: where
    sizes are free, one for each of three that `a` takes.
    """
    for side, own, other in ("inputs", a.spec.inputs, b.spec.inputs), ("outputs", a.spec.outputs, b.spec.outputs):
        if len(own) != len(other):
            raise CheckFailed(f"{a.title} has {len(own)} {side}, and {b.title} has {len(other)}")
    errors, refusals = [], []
    for batch in _random_batches(a.spec, b.spec) if inputs is None else [inputs]:
        try:
            wanted = a.run(batch)
        except (ValueError, RuntimeError) as error:
            refusals.append(error)
            continue
        sides = zip(batch, a.spec.inputs, b.spec.inputs, strict=True)
        given = b.run([[_fitted(item, source, port) for item in items] for items, source, port in sides])
        for got, want in zip(zip(*given, strict=True), zip(*wanted, strict=True), strict=True):
            names = (port.title for port in a.spec.outputs)
            pairs = map(Pair, names, map(np.squeeze, got), map(np.squeeze, want))
            errors.append(check_results(pairs, f"in {b.title}", tolerance))
    if not errors:
        raise refusals[0]
    return max(errors)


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
        wanted = expected.items() if isinstance(expected, Mapping) else zip(names, expected, strict=True)
        pairs = (Pair(name, results[name], np.asarray(want)) for name, want in wanted)
        largest = max(largest, check_results(pairs, "in ONNX Runtime", tolerance))
    return largest

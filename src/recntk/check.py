"""Test inputs, and the one rule by which two forms of a model agree. ONNX is imported only to check ONNX."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from recntk.models.model import Case
from recntk.spec import Preprocessing, image_facts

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
_RERUNS, _NUDGE = 32, 1e-5
Rerun = Callable[[], Sequence[np.ndarray]]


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


def _fields(pairs: Iterable[Pair]) -> list[Pair]:
    """The outputs, with rows of (class, score, box) as those three, since pixels would dwarf the others."""
    fields = []
    for name, got, want in pairs:
        is_table = got.shape == want.shape and want.ndim > 1 and want.shape[-1] == 6 and want.dtype.kind == "f"
        is_table = is_table and _are_scores(want[..., 1]) and (want[..., 0] == want[..., 0].round()).all()
        parts = (0, 1, slice(2, None)) if is_table else ()
        fields += [Pair(name, got[..., at], want[..., at]) for at in parts] or [Pair(name, got, want)]
    return fields


def _are_scores(x: np.ndarray) -> bool:
    return x.dtype.kind == "f" and bool(((x >= 0) & (x <= 1)).all())


def _tables(pairs: Sequence[Pair]) -> dict[int, Pair]:
    """By place, the boxes of a detector and its other outputs that have a row for each, as matrices."""
    rows = next((want.shape[:-1] for _, _, want in pairs if want.ndim > 1 and want.shape[-1] == 4), ())
    count = math.prod(rows)
    if not 1 < count <= MAX_DETECTIONS or any(got.shape != want.shape for _, got, want in pairs):
        return {}
    return {
        at: Pair(name, got.reshape(count, -1), want.reshape(count, -1))
        for at, (name, got, want) in enumerate(pairs)
        if want.size and want.shape[: len(rows)] == rows
    }


def _matched(tables: dict[int, Pair]) -> dict[int, Pair]:
    """For each wanted row, a row of its own among those given. The root makes exact matches win over near ones."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    narrow = [(got, want) for _, got, want in tables.values() if want.shape[1] <= 4]
    distances = sum(np.nan_to_num(cdist(want, got, "chebyshev"), posinf=0) / magnitude(want) for got, want in narrow)
    order = linear_sum_assignment(np.sqrt(distances))[1]
    return {at: table._replace(got=table.got[order]) for at, table in tables.items()}


def _agree(pairs: Iterable[Pair], tolerance: float | None) -> bool:
    return all(largest_error(got, want) <= _allowed(got, want, tolerance) for _, got, want in pairs)


def _with_ties_settled(pairs: list[Pair], tolerance: float | None, rerun: Rerun | None) -> list[Pair]:
    """A detector's outputs as they are if its ties go the way that they went in `want`."""
    fields = _fields(pairs)
    tables = _tables(fields)
    scores = [table for table in tables.values() if table.want.shape[1] == 1 and _are_scores(table.want)][-1:]
    if not scores or not _agree((Pair(name, np.sort(a, 0), np.sort(b, 0)) for name, a, b in scores), tolerance):
        return fields
    tables = _matched(tables)
    if _agree(tables.values(), tolerance) and not _agree(scores, tolerance):
        return fields
    for _ in range(_RERUNS):
        if rerun is None or _agree(tables.values(), tolerance):
            break
        others = _tables(_fields(pair._replace(got=got) for pair, got in zip(pairs, rerun(), strict=True)))
        if others.keys() == tables.keys():
            tables = _matched({at: x._replace(got=np.concatenate([x.got, others[at].got])) for at, x in tables.items()})
    return [tables.get(at, field) for at, field in enumerate(fields)]


def nudged(x: Any, random: np.random.Generator) -> Any:
    """An input that differs by little more than rounding. No number shrinks, so sizes keep their whole part."""
    is_float = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    return (x * (1 + _NUDGE * random.random(x.shape))).astype(x.dtype) if is_float else x


def check_results(
    pairs: Iterable[Pair], where: str, tolerance: float | None = None, rerun: Rerun | None = None
) -> float:
    """As `check_result`, for all outputs of one run. Detections whose scores tie may come in any order.

    A tie may also decide which of two detections is kept. So one that is missing is looked for in what `rerun` gives:
    the same outputs, for inputs that are `nudged` anew each time.
    """
    pairs = list(pairs)
    try:
        return max((check_result(*field, where, tolerance) for field in _fields(pairs)), default=0.0)
    except CheckFailed:
        return max(check_result(*field, where, tolerance) for field in _with_ties_settled(pairs, tolerance, rerun))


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
    session, largest, random = open_session(model), 0.0, np.random.default_rng(0)

    def rerun(feeds: Mapping[str, np.ndarray], names: list[str]) -> list[np.ndarray]:
        return session.run({name: nudged(x, random) for name, x in feeds.items()}, names)

    for feeds, expected in cases:
        wanted = expected if isinstance(expected, Mapping) else dict(zip(session.output_names, expected, strict=True))
        try:
            results = dict(zip(session.output_names, session.run(feeds), strict=True))
            pairs = (Pair(name, results[name], np.asarray(want)) for name, want in wanted.items())
            error = check_results(pairs, "in ONNX Runtime", tolerance, functools.partial(rerun, feeds, [*wanted]))
        except RuntimeError as failure:
            raise CheckFailed(str(failure)) from failure
        largest = max(largest, error)
    return largest

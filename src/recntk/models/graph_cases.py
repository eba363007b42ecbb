"""Random data for a CNTK model, and its results, both in the form that the exported model has."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse

import cntk
from cntk._graph.variables import Variable
from cntk._runtime.paths import on_path
from recntk.models.graph import index_counts
from recntk.models.model import Case

if TYPE_CHECKING:
    from cntk._onnx_export.model import Exported
    from cntk._onnx_export.ports import VariablePort

T = TypeVar("T")
Data = Mapping[Variable, Any]
"""For each input an array, or for a sequence a list of arrays."""


class _Recipe(NamedTuple):
    """A way to make data: the range of values, the least length or free size, and how much such axes differ."""

    low: float
    high: float
    least_size: int
    apart: int = 0


_RECIPES = [
    _Recipe(0, 1, 5, 1), _Recipe(0, 1, 5), _Recipe(1, 2, 5), _Recipe(1, 1, 5), _Recipe(0, 1, 63, 1), _Recipe(0, 1, 63),
]  # fmt: skip
"""Tried in turn, until one suits the model."""


def dense(value: Any, shape: Sequence[int]) -> np.ndarray:
    """Dense or sparse data as an array, which gets this shape if it has another number of axes."""
    array = value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)
    return array.reshape(shape) if array.ndim != len(shape) and min(shape[1:], default=0) >= 0 else array


def _padded(sequences: Sequence[np.ndarray], time: int, filler: float) -> np.ndarray:
    result = np.full((time, len(sequences), *sequences[0].shape[1:]), filler, sequences[0].dtype)
    for index, frames in enumerate(sequences):
        result[: len(frames), index] = frames
    return result


def _in_onnx_form(port: VariablePort, value: Any, time: int | None, filler: float) -> np.ndarray:
    shape = port.variable.shape
    if port.holds == "lengths":
        return np.array([frames.shape[0] for frames in value], np.int64)
    if not port.variable.has_sequence_axis():
        array = dense(value, [-1, *shape] if port.axes else shape)
        return array.argmax(-1) if port.holds == "indices" else array
    sequences = [dense(frames, [-1, *shape]) for frames in value]
    if port.holds == "indices":
        sequences, filler = [frames.argmax(-1) for frames in sequences], 2**40
    return _padded(sequences, time or max(map(len, sequences)), filler)


def case_for(exported: Exported, data: Data) -> Case:
    """Run the source model. Where lengths are given, the padding is too long and holds what would spoil any result."""
    variables = list(dict.fromkeys(port.variable for port in exported.outputs))
    with on_path("interpreter"):
        _, results = cntk.combine(variables).forward(dict(data), variables)
    given = [port for port in exported.inputs if port.holds == "lengths"]
    times = {port.name: max(frames.shape[0] for frames in data[port.variable]) + 1 for port in given}
    feeds = {p.name: _in_onnx_form(p, data[p.variable], times.get(p.lengths or ""), np.nan) for p in exported.inputs}
    expected = {p.name: _in_onnx_form(p, results[p.variable], times.get(p.lengths or ""), 0) for p in exported.outputs}
    return Case(feeds, expected)


def _random_data(inputs: Mapping[Variable, bool], outputs: Sequence[Variable], batch: int, recipe: _Recipe) -> Data:
    random, classes = np.random.RandomState(batch), index_counts(outputs)
    data: dict[Variable, Any] = {}
    extra: dict[Any, int] = {}

    def draw(variable: Variable, *lead: int) -> np.ndarray:
        # Free sizes differ from each other, and are odd in one batch and even in the other.
        free = (recipe.least_size + batch + recipe.apart * (axis + batch // 2) for axis in itertools.count())
        shape = (*lead, *(size if size > 0 else other for size, other in zip(variable.shape, free, strict=False)))
        if variable.is_sparse and variable.shape:
            numbers: Any = random.randint(shape[-1], size=(*shape[:-1], 1)) == np.arange(shape[-1])
        elif variable in classes:
            numbers = random.randint(classes[variable], size=shape)
        else:
            numbers = random.uniform(recipe.low, recipe.high, shape)
        return np.asarray(numbers, variable.dtype)

    for variable, is_ragged in inputs.items():
        if variable.has_sequence_axis():
            longest = recipe.least_size + batch + recipe.apart * extra.setdefault(variable.dynamic_axes, len(extra))
            lengths = [longest - (index + 1) % batch * is_ragged for index in range(batch)]
            data[variable] = [draw(variable, length) for length in lengths]
        else:
            data[variable] = draw(variable, *[batch] * len(variable.dynamic_axes))
    return data


def random_trials(
    inputs: Mapping[Variable, bool],
    outputs: Sequence[Variable],
    run: Callable[[Data], T],
    batches: Sequence[int] = (1, 3),
) -> tuple[list[T], str]:
    """What `run` gives for each batch size that the source model takes; and why any was left out.

    `inputs` tells of each whether its sequences may differ in length.
    """
    results, reason = [], ""
    for batch in batches:
        refusals = []
        for recipe in _RECIPES:
            try:
                results.append(run(_random_data(inputs, outputs, batch, recipe)))
                break
            except (ValueError, RuntimeError) as error:
                refusals.append(str(error))
        else:
            reason = refusals[0]
    return results, reason


def random_cases(exported: Exported, batches: Sequence[int] = (1, 3)) -> tuple[list[Case], str]:
    """A case for each batch size that the source model takes, each with other lengths; and why any was left out."""
    inputs = {port.variable: bool(port.lengths) for port in exported.inputs if port.holds != "lengths"}
    outputs = [port.variable for port in exported.outputs]
    return random_trials(inputs, outputs, lambda data: case_for(exported, data), batches)

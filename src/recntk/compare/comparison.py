"""Matching the inputs and outputs of two forms of a model, and running both."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from recntk.check import TOLERANCES, CheckFailed, Pair, check_results, largest_error, magnitude, nudged
from recntk.compare.divergence import parting
from recntk.compare.trials import random_images, random_rows
from recntk.data.feed import Feed
from recntk.models import Model
from recntk.models.graph import GraphModel
from recntk.spec import Port

_BATCH = 8


class Trial(NamedTuple):
    """A sample as each of the two forms takes it."""

    where: str
    rows: Sequence[Sequence[Any]]


def _titles(ports: Sequence[Port]) -> list[str]:
    return [port.title for port in ports]


def _order(own: Sequence[Port], other: Sequence[Port]) -> list[int]:
    """For each of `other`, the place of its like in `own`: by name where there is one, and the rest in order."""
    names, wanted = _titles(own), _titles(other)
    by_name = {name: names.index(name) for name in wanted if names.count(name) == wanted.count(name) == 1}
    rest = (at for at in range(len(own)) if at not in by_name.values())
    return [by_name[name] if name in by_name else next(rest) for name in wanted]


def _fitted(item: Any, source: Port, port: Port) -> Any:
    """An item of one form's input for the other's. They may differ in axes of size 1, and in taking indices."""
    if scipy.sparse.issparse(item):
        if port.is_sparse and port.is_sequence == source.is_sequence:
            return item
        item = item.toarray().reshape((-1,) * source.is_sequence + source.shape)
    if source.is_sparse and "int" in (port.dtype or ""):
        item = item.argmax(-1)
    shape = (-1,) * port.is_sequence + port.shape
    if len(shape) == item.ndim and all(size < 0 or size == own for size, own in zip(shape, item.shape, strict=True)):
        return item
    fixed, own = [size for size in shape if size > 1], [size for size in item.shape if size > 1]
    is_free = min(shape, default=0) < 0
    if sum(size < 0 for size in shape) > 1 or not (
        own[max(0, len(own) - len(fixed)) * is_free :] == fixed
        or (1 in (len(own), len(fixed)) and item.size == math.prod(fixed))
    ):
        raise CheckFailed(f"The input {source.title!r} has the shape {source.shape}, and {port.title!r} {port.shape}.")
    return item.reshape([max(size, -1) for size in shape])


class _Spread:
    """How far an output goes from sample to sample, and how far apart the forms are.

    Each place of a vector counts alone, as does each along the short side of a table, such as a box's score.
    """

    def __init__(self) -> None:
        self.low: Any = np.inf
        self.high: Any = -np.inf
        self.errors: Any = 0.0
        self.rows, self.varies, self.share = 0, False, 0.0
        self._first: np.ndarray | None = None

    def add(self, pair: Pair, port: Port, share: float, error: float) -> None:
        _, got, want = pair
        self._first, self.share = want if self._first is None else self._first, share
        self.varies |= want.shape != self._first.shape or largest_error(want, self._first) > share * magnitude(want)
        # Detections that tie were matched in another order.
        if want.size and largest_error(got, want) <= error:
            sides = [size for size in port.shape if size != 1]
            if len(sides) == want.ndim == 2 and len(want) < want.shape[1]:
                got, want = got.T, want.T
            width = want.shape[1] if len(sides) == want.ndim == 2 else max(1, sides[0]) if len(sides) == 1 else 1
            width = width if np.size(self.errors) in (1, width) else 1
            got, want = (np.where(np.isfinite(want), x, np.nan).reshape(-1, width).astype(float) for x in (got, want))
            self.low, self.high = np.fmin(self.low, np.fmin.reduce(want)), np.fmax(self.high, np.fmax.reduce(want))
            self.errors = np.fmax(self.errors, np.fmax.reduce(np.abs(got - want)))
            self.rows += len(want)

    @property
    def largest(self) -> float:
        values = np.abs([self.low, self.high])
        return float(values[np.isfinite(values)].max(initial=0))

    def hidden_error(self) -> float:
        """One that is small beside the output's largest value, but neither rounding nor small beside its own range."""
        allowed = self.share * np.fmax(10 * (self.high - self.low), self.largest / 50)
        return float(np.max(self.errors, initial=0, where=self.errors > allowed)) if self.rows >= _BATCH else 0.0


class Comparison:
    """Two forms of a model. Losses and metrics are left out if they can be; other outputs must be in both.

    Each of `nodes` names a layer of both, or is `A=B`. Whatever shows that the two differ raises `CheckFailed`.
    """

    def __init__(self, a: Model[Any], b: Model[Any], nodes: Sequence[str] = (), tolerance: float | None = None) -> None:
        self._tolerance, self.count, self._is_random = tolerance, 0, False
        self.remarks: list[str] = []
        """On what is not compared."""
        if nodes:
            names = [(name, name) if a.find(name) else (*name.split("=", 1), name)[:2] for name in nodes]
            a, b = a.select([name for name, _ in names]), b.select([name for _, name in names])
        else:
            a, b = self._predictions(a, b)
        for side, own, other in ("outputs", a.spec.outputs, b.spec.outputs), ("inputs", a.spec.inputs, b.spec.inputs):
            if len(own) != len(other) or not own:
                raise CheckFailed(
                    f"{a.title} has the {side} {_titles(own)}, and {b.title} has {_titles(other)}. "
                    "Choose the layers to compare with --node."
                )
        self._models = a, b
        self._outputs = list(range(len(nodes))) or _order(b.spec.outputs, a.spec.outputs)
        self._spreads = [_Spread() for _ in self._outputs]
        if a.spec.labels and b.spec.labels and a.spec.labels != b.spec.labels and not nodes:
            one, two = next(x for x in itertools.zip_longest(a.spec.labels, b.spec.labels) if x[0] != x[1])
            raise CheckFailed(f"Their labels differ: {a.title} has {one!r} where {b.title} has {two!r}.")
        for what, has in ("labels", lambda x: x.spec.labels), ("settings for images", lambda x: x.spec.stated):
            if bool(has(a)) != bool(has(b)):
                self.remarks.append(f"only {(a if has(a) else b).title} carries {what}")
        # Data is read for the form that says most about it.
        self._lead = max((0, 1), key=lambda at: self._knowledge(self._models[at]))

    @staticmethod
    def _knowledge(model: Model[Any]) -> tuple[bool, ...]:
        is_sparse = any(port.is_sparse for port in model.spec.inputs)
        has_indices = any("int" in (port.dtype or "") for port in model.spec.inputs)
        knows_images = bool(model.spec.stated) or model.spec.is_from_cntk
        return is_sparse, has_indices and model.format != "Compiled C", knows_images, model.format != "Compiled C"

    def _predictions(self, *models: Model[Any]) -> list[Model[Any]]:
        parts, dropped = [model.select() for model in models], set()
        for model, part in zip(models, parts, strict=True):
            kept = {port.uid for port in part.spec.outputs} if isinstance(model, GraphModel) else None
            dropped |= {name for x in model.ports()[1] if kept and x.uid not in kept for name in (x.title, x.uid)}
        for at, part in enumerate(parts):
            names, others = _titles(part.spec.outputs), _titles(parts[1 - at].spec.outputs)
            extra = {name for name in names if name in dropped or name.removesuffix("_lengths") in {*names} - {name}}
            if (extra := extra - set(others)) != set(names) and extra:
                parts[at] = part.select([name for name in names if name not in extra])
        parted, whole = ({(len(x.spec.inputs), len(x.spec.outputs)) for x in both} for both in (parts, models))
        if len(parted) > len(whole):
            self.remarks.append("comparing the losses and metrics, since only one form gives the prediction")
            return list(models)
        if left_out := [x.title for model in models for x in model.ports()[1] if x.uid in dropped]:
            self.remarks.append(f"not comparing the losses and metrics {', '.join(dict.fromkeys(left_out))}")
        return parts

    def _trial(self, where: str, row: Sequence[Any], image: np.ndarray | None = None) -> Trial:
        """A form that carries its own way to prepare an image gets that."""
        lead, other = self._models[self._lead].spec, self._models[1 - self._lead].spec
        if image is not None:
            twin = other.prepare(image, other.preprocessing_for(other.image_input, {})).items
        else:
            places = _order(lead.inputs, other.inputs)
            twin = [_fitted(row[at], lead.inputs[at], port) for at, port in zip(places, other.inputs, strict=True)]
        return Trial(where, (twin, row) if self._lead else (row, twin))

    def samples(self, feed: Feed | None) -> Iterator[Trial]:
        """Those of `feed`, or else random ones."""
        lead, other = self._models[self._lead], self._models[1 - self._lead].spec
        has_own, self._is_random = other.preprocessing and other.takes_an_image_alone, feed is None
        if feed is not None:
            for number, sample in enumerate(feed.samples(lead.spec)):
                image = feed.image(sample.file, feed.steps(lead.spec).shape[0]) if sample.file and has_own else None
                yield self._trial(sample.file or f"sample {number}", [*sample.items.values()], image)
            return
        if (has_own or lead.spec.preprocessing) and lead.spec.takes_an_image_alone:
            steps = lead.spec.preprocessing_for(lead.spec.image_input, {})
            for image in random_images(steps.shape[0]):
                yield self._trial("a random image", lead.spec.prepare(image, steps).items, image if has_own else None)
            return
        ports = list(lead.spec.inputs)
        for at, port in zip(_order(ports, other.inputs), other.inputs, strict=True):
            if len(port.shape) == len(ports[at].shape):
                shape = tuple(own if own > 0 else size for own, size in zip(ports[at].shape, port.shape, strict=True))
                ports[at] = dataclasses.replace(ports[at], shape=shape)
        yield from (self._trial("random data", row) for row in random_rows(lead, ports))

    def run(self, trials: Iterable[Trial]) -> None:
        """Raise unless the forms agree on all trials, and these show something of the model."""
        a, b = self._models
        for _, alike in itertools.groupby(trials, lambda trial: [item.shape for item in trial.rows[0]]):
            while batch := list(itertools.islice(alike, _BATCH)):
                wanted, given = (self._results(at, batch) for at in (0, 1))
                for trial, want, got in zip(batch, wanted, given, strict=True):
                    self._check(trial, want, [got[at] for at in self._outputs])
        for port, spread in zip(a.spec.outputs, self._spreads, strict=True):
            if error := spread.hidden_error():
                raise CheckFailed(
                    f"{a.title} and {b.title} differ: the output {port.title!r} is off by {error:.3g} where it varies "
                    "little from sample to sample."
                )
        if not any(spread.varies if self._is_random else spread.largest for spread in self._spreads):
            cause = "the same for all random samples" if self._is_random else "empty, zero or NaN on this data"
            raise CheckFailed(f"Nothing is proved: the outputs are {cause}. Give data on which they vary.")

    def _results(self, at: int, batch: Sequence[Trial]) -> Iterable[Sequence[np.ndarray]]:
        try:
            results = self._models[at].run(list(zip(*(trial.rows[at] for trial in batch), strict=True)))
        except (ValueError, RuntimeError) as error:
            advice = ", so give data that suits it" * self._is_random
            raise ValueError(f"{self._models[at].title} fails on {batch[0].where}{advice}: {error}") from error
        return zip(*results, strict=True)

    def _check(self, trial: Trial, want: Sequence[np.ndarray], got: Sequence[np.ndarray]) -> None:
        (a, b), random = self._models, np.random.default_rng(0)

        def rerun() -> list[np.ndarray]:
            results = b.run([[nudged(item, random)] for item in trial.rows[1]])
            return [np.squeeze(results[at][0]) for at in self._outputs]

        pairs = list(map(Pair, _titles(a.spec.outputs), map(np.squeeze, got), map(np.squeeze, want)))
        try:
            error = check_results(pairs, f"in {b.title}", self._tolerance, rerun)
        except CheckFailed as failure:
            where = parting(self._models, trial.rows, self._tolerance)
            raise CheckFailed(f"{a.title} and {b.title} differ on {trial.where}: {failure}. {where}") from None
        self.count += 1
        for pair, port, spread in zip(pairs, a.spec.outputs, self._spreads, strict=True):
            share = max(TOLERANCES.get(x.dtype.name, 0) for x in pair[1:])
            spread.add(pair, port, share if self._tolerance is None else self._tolerance, error)

    def errors(self) -> Iterator[tuple[tuple[str, str], float]]:
        """The names of each output in the two forms, with its largest error."""
        a, b = (model.spec.outputs for model in self._models)
        for port, at, spread in zip(a, self._outputs, self._spreads, strict=True):
            yield (port.title, b[at].title), float(np.max(spread.errors))

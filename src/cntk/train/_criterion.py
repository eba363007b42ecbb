"""What `Function.train` and `Function.test` do: set up a session or a test, and collect its figures."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from cntk._base.options import Record
from cntk._function.function import Function
from cntk._values.devices import use_default_device
from cntk.eval.evaluator import Evaluator
from cntk.logging._writer import NEVER, Counts, ProgressWriter, Sums, as_writers, average
from cntk.train._configs import CheckpointConfig, CrossValidationConfig, Frequency, TestConfig, as_sizes, period_of
from cntk.train._feed import SourceFeed, is_source, per_argument
from cntk.train.trainer import DataUnit, Trainer
from cntk.train.training_session import training_session

_CONFIGS = (CheckpointConfig, CrossValidationConfig, TestConfig)


class _Collector(ProgressWriter):
    """Keeps the means of each report as a record."""

    def __init__(self, frequency: int) -> None:
        super().__init__(frequency)
        self.updates: list[Record] = []
        self.epochs: list[Record] = []
        self.tests: list[Record] = []

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        self.updates.append(_means(samples[1] - samples[0], loss=aggregate_loss, metric=aggregate_metric))

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        self.epochs.append(_means(samples, loss=aggregate_loss, metric=aggregate_metric))

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        self.tests.append(_means(samples, metric=aggregate_metric))


def _means(samples: int, **totals: Any) -> Record:
    return Record(**{name: average(total, samples) for name, total in totals.items()}, samples=samples)


def _sorted_callbacks(callbacks: Any, kinds: tuple[type, ...]) -> tuple[list[ProgressWriter], list[Any]]:
    """The writers, and the first config of each kind. CNTK skipped the rest, so that is only a warning."""
    writers, configs = [], dict.fromkeys(kinds)
    for callback in callbacks if isinstance(callbacks, list | tuple) else [callbacks]:
        kind = next((kind for kind in kinds if isinstance(callback, kind) and configs[kind] is None), None)
        if isinstance(callback, ProgressWriter):
            writers.append(callback)
        elif kind is not None:
            configs[kind] = callback
        elif callback is not None:
            allowed = "".join(f", one {kind.__name__}" for kind in kinds)
            warnings.warn(f"{callback!r} is not used: callbacks can be progress writers{allowed}.", RuntimeWarning, 4)
    return as_writers(writers), list(configs.values())


def _mapping(criterion: Function, streams: Any, mapping: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    if streams and mapping:
        raise ValueError("Give either streams or model_inputs_to_streams, not both.")
    return criterion.argument_map(*streams) if streams else mapping


def train(
    criterion: Function,
    data: Any,
    minibatch_size: Any,
    streams: Any,
    mapping: Mapping[Any, Any] | None,
    learners: Any,
    callbacks: Any,
    frequency: Frequency,
    max_epochs: float | None,
    epoch_size: int | None,
    max_samples: int | None,
) -> Record:
    """See `Function.train`."""
    sizes = as_sizes(minibatch_size)
    if max_samples is not None and max_epochs is not None:
        raise ValueError("Give either max_epochs or max_samples, not both.")
    if max_samples is None:
        if epoch_size is None and is_source(data):
            raise ValueError("Training from a minibatch source needs an epoch_size or max_samples.")
        if epoch_size is None:
            first = per_argument(data, criterion)[0]
            epoch_size = first.shape[0] if hasattr(first, "shape") else len(first)
        max_samples = int((1 if max_epochs is None else max_epochs) * epoch_size)
    frequency = epoch_size if frequency is None else frequency

    writers, configs = _sorted_callbacks(callbacks, _CONFIGS)
    period, unit = period_of(frequency)
    minibatches = {DataUnit.sample: period // sizes[0], DataUnit.minibatch: period}.get(unit, NEVER)
    collector = _Collector(writers[0]._training_tally._frequency if writers else minibatches)
    trainer = Trainer(None, criterion, learners, [*writers, collector])
    training_session(
        trainer, data, sizes, _mapping(criterion, streams, mapping), frequency, max_samples, *configs
    ).train()

    nothing = Record(loss=0, metric=0, samples=0)
    result = Record(
        updates=collector.updates if collector.epochs else [nothing], epoch_summaries=collector.epochs or [nothing]
    )
    has_tested = configs[-1] is not None and configs[-1]._feed is not None
    return result.updated_with(test_summary=collector.tests[-1]) if has_tested else result


def test(
    criterion: Function,
    data: Any,
    minibatch_size: Any,
    streams: Any,
    mapping: Mapping[Any, Any] | None,
    callbacks: Any,
) -> Record:
    """See `Function.test`."""
    feed = SourceFeed.of(data, _mapping(criterion, streams, mapping), criterion)
    if not feed.streams:
        raise ValueError("Testing on a minibatch source needs streams or model_inputs_to_streams.")
    if not feed.from_arrays:
        feed.require_end("Test")
    evaluator = Evaluator(criterion.outputs[:2][-1], _sorted_callbacks(callbacks, ())[0])
    total, samples, _ = feed.test(evaluator, as_sizes(minibatch_size), use_default_device())
    return _means(samples, metric=total)

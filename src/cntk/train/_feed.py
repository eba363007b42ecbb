"""Drawing minibatches from a source for a model's inputs, and testing on all of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cntk._base.host import uninterrupted
from cntk._function.evaluation import match_feeds
from cntk._values.devices import DeviceDescriptor
from cntk.eval.evaluator import Evaluator
from cntk.io import INFINITELY_REPEAT, MinibatchSource, MinibatchSourceFromData, UserMinibatchSource
from cntk.learners._schedules import SizeSchedule
from cntk.logging._writer import NEVER


def is_source(data: Any) -> bool:
    """Whether `data` is a minibatch source, rather than arrays."""
    return isinstance(data, MinibatchSource | UserMinibatchSource)


def per_argument(data: Any, criterion: Any) -> tuple[Any, ...]:
    """Arrays as a tuple. A list counts as one if it has an item for each argument, else as one argument's sequences."""
    is_listed = isinstance(data, list) and len(data) == len(criterion.arguments)
    return tuple(data) if is_listed or isinstance(data, tuple) else (data,)


@dataclass(frozen=True)
class SourceFeed:
    """A source, and the stream that each input gets."""

    source: Any
    streams: Mapping[Any, Any] | None
    from_arrays: bool = False
    """Such a source repeats for ever, so a test stops at the end of a sweep."""

    @staticmethod
    def of(
        data: Any, streams: Mapping[Any, Any] | None, criterion: Any, max_samples: int = INFINITELY_REPEAT
    ) -> SourceFeed:
        """`data` is a source, or has an array or list of sequences for each argument of `criterion`."""
        if is_source(data):
            return SourceFeed(data, streams)
        if criterion is None:
            raise ValueError("Data that is given as arrays needs the criterion, whose arguments they are for.")
        if streams is not None:
            raise ValueError("Arrays go to the criterion's arguments in order, so they take no mapping to streams.")
        arrays, inputs = per_argument(data, criterion), criterion.arguments
        if len(arrays) != len(inputs):
            raise ValueError(f"There are {len(arrays)} arrays for {len(inputs)} arguments: {list(inputs)}.")
        names = {variable: f"{place}: {variable.name or variable.uid}" for place, variable in enumerate(inputs)}
        typed = {names[variable]: (array, variable._type) for variable, array in zip(inputs, arrays, strict=True)}
        source = MinibatchSourceFromData(typed, max_samples)
        return SourceFeed(source, {variable: source.streams[name] for variable, name in names.items()}, True)

    def require_end(self, role: str, limit: int = NEVER) -> None:
        """Refuse to read, without a `limit` on the samples, from a source that never ends."""
        if limit >= NEVER and self.source.is_infinite():
            advice = "set max_samples or max_sweeps"
            raise ValueError(f"{role} minibatch source must have a limited number of samples or sweeps; {advice}.")

    @contextlib.contextmanager
    def put_back(self) -> Iterator[None]:
        """Return the source to its present position afterwards, also after an error or Ctrl-C."""
        position = self.source.get_checkpoint_state()
        try:
            yield
        finally:
            uninterrupted(self.source.restore_from_checkpoint)(position)

    def next(self, size: int, workers: int, rank: int, device: DeviceDescriptor) -> tuple[dict[Any, Any], bool]:
        """This worker's share of the next `size` samples, which is empty at the end, and whether a sweep ends."""
        if size <= 0:
            return {}, False
        if isinstance(self.source, UserMinibatchSource):
            batch = self.source.next_minibatch(size, workers, rank, device)
        else:
            batch = self.source.next_minibatch(size, None, device, workers, rank)
        if not batch:
            return {}, False
        assert self.streams is not None
        values, sweep_end = {}, False
        for variable, stream in self.streams.items():
            if (found := batch.get(stream)) is None:
                raise RuntimeError(f"The minibatch source has no stream {stream!r}, which {variable} is mapped to.")
            values[variable] = found.data
        for data in batch.values():
            sweep_end = sweep_end or data.end_of_sweep
        return values, bool(sweep_end)

    def test(
        self, evaluator: Evaluator, sizes: SizeSchedule, device: DeviceDescriptor, limit: int = NEVER
    ) -> tuple[float, int, int]:
        """Test to the end or to `limit` samples, and summarize. Gives the summed metric, samples and minibatches."""
        workers, total, samples, minibatches, is_over = evaluator._group, 0.0, 0, 0, False
        while True:
            size = 0 if is_over else min(sizes[samples], limit - samples)
            values, sweep_end = self.next(size, workers.count, workers.rank, device)
            metric, count = evaluator._test(match_feeds(evaluator._arguments, values), device, workers.count > 1)
            if not count:
                evaluator.summarize_test_progress()
                return total, samples, minibatches
            total, samples, minibatches = total + metric, samples + count, minibatches + 1
            # A worker that gets nothing of a sweep's last minibatch does not see it end.
            is_over = self.from_arrays and workers.all_reduce([sweep_end])[0] > 0

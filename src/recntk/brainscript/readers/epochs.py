"""A reader's endless stream of data, cut into epochs and minibatches and bound to a network's inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.axes import SEQUENCE
from cntk._graph.variables import Variable
from cntk._readers import packer
from cntk._readers.columns import Column, SequenceBuffer, join, singles
from cntk._readers.deserializer import Settings
from cntk._readers.factory import CompositeDeserializer, FrameDeserializer, open_deserializer
from cntk._readers.repartition import Repartitioner
from cntk._readers.sampler import ALONE, NEVER, POSITION, Limits, Partition, State
from cntk._readers.truncation import Truncator
from cntk._values.layout import Layout
from cntk._values.value import Value
from recntk.brainscript.config import Config, in_epoch
from recntk.brainscript.readers.plan import Purpose, plan_of
from recntk.brainscript.readers.uci import TableDeserializer
from recntk.brainscript.source import suggestion


class Minibatch:
    """The data of each input. `slots` are the frames of all lanes if sequences are truncated, and otherwise 0."""

    def __init__(self, columns: dict[Variable, Column], slots: int = 0) -> None:
        self.columns, self.slots = columns, slots
        self.feeds: dict[Variable, Any] = {}
        self.samples = self.sequences = 0
        """The samples are those on the default axis, if any input has it. A criterion that is a sum counts so many."""
        for variable, (rows, layout) in columns.items():
            axes, self.sequences = variable.dynamic_axes, layout.count
            if not self.samples or axes[-1] == SEQUENCE:
                self.samples = layout.rows
            if len(axes) > 1 or type(rows) is not np.ndarray:
                self.feeds[variable] = Value.packed(rows, layout if len(axes) > 1 else singles(layout.rows))
            else:
                self.feeds[variable] = rows

    def pieces(self, samples: int, least: int) -> Iterator[Minibatch]:
        """Runs of whole sequences, with about so many samples each but at least so many sequences."""
        longest = max((layout.rows for _, layout in self.columns.values()), default=1)
        step = max(samples * self.sequences // longest, least)
        if step >= self.sequences or self.slots:
            yield self
            return
        buffer = SequenceBuffer(list(self.columns.values()))
        for first in range(0, buffer.count, step):
            yield Minibatch(dict(zip(self.columns, buffer.cut(first, min(first + step, buffer.count)), strict=True)))


def packed_size(layout: Layout) -> int:
    """The frames that sequences take up if each goes into the first lane, as long as the longest, that has room."""
    if not layout.is_ragged:
        return layout.rows
    rooms: list[int] = []
    lanes, width, shortest = 0, layout.longest, layout.shortest
    for length in layout.lengths.tolist():
        at = next((at for at, room in enumerate(rooms) if room >= length), len(rooms))
        lanes += at == len(rooms)
        left = (rooms[at] if at < len(rooms) else width) - length
        rooms[at : at + 1] = [left] * (left >= shortest)
    return lanes * width


class _Stretch(packer.Packer):
    """A packer's data up to a position. No minibatch runs over a multiple of `period`."""

    def __init__(self, whole: packer.Packer, start: int, end: int, period: int) -> None:
        self.path, self.streams, self._whole = whole.path, whole.streams, whole
        self._end, self._period, self._until = end, period, min(end, (start // period + 1) * period)

    def read(self, size: int, partition: Partition, until: int = NEVER) -> packer.Minibatch | None:
        while (found := self._whole.read(size, partition, self._until)) is None and self._until < self._end:
            self._until = min(self._end, self._until + self._period)
        return found

    def state(self) -> dict[str, int]:
        return self._whole.state()

    def restore(self, state: State) -> None:
        self._whole.restore(state)


class _Binding(NamedTuple):
    """An input and its stream. Images without a `Transpose` have the channels of a pixel side by side."""

    variable: Variable
    stream: int
    shape: tuple[int, ...]
    size: int
    dtype: Any
    is_interleaved: bool


class Reader:
    """The data that a `reader` block describes.

    Args:
        block: The block.
        inputs: The variables to feed, each from the stream of its name.
        purpose: What the data is for.
        needs_keys: Whether `keys` will be called.
    """

    def __init__(self, block: Config, inputs: Sequence[Variable], purpose: Purpose, needs_keys: bool = False) -> None:
        self.plan = plan = plan_of(block, {variable.name.lower() for variable in inputs}, purpose)
        settings = Settings(plan.max_errors)
        settings.is_joined = needs_keys or len(plan.files) > 1
        settings.has_text_keys = any(one["type"].startswith("HTK") for one in plan.files)
        settings.dtype = np.float64 if any(variable.dtype == np.float64 for variable in inputs) else np.float32
        members = [
            (TableDeserializer if one["type"] == "UCI" else open_deserializer)(one, settings) for one in plan.files
        ]
        data = CompositeDeserializer(members, settings, plan.by_frames) if len(members) > 1 else members[0]
        self.keys, self._chunks = data.keys, len(data.chunk_sizes)
        self.sweep = int(data.chunk_samples.sum())
        """The samples of all the data."""
        is_split = plan.by_frames and self.sweep > len(data.lengths)
        files = packer.FilePacker(FrameDeserializer(data) if is_split else data, plan.randomization, Limits())
        self._packer = packer.Prefetcher(files) if data.decodes else files
        self._bindings = [self._binding(variable, block) for variable in inputs]

    def _binding(self, variable: Variable, block: Config) -> _Binding:
        names = [stream.name for stream in self._packer.streams]
        places = {name.lower(): at for at, name in enumerate(names)}
        if (place := places.get(variable.name.lower())) is None:
            cause = f"The network has the input {variable.name}, but {block.name} has only {', '.join(names)}."
            raise block.source.error(cause + suggestion(variable.name, names))
        shape, needed = self._packer.streams[place].shape, math.prod(variable.shape)
        if shape and (given := math.prod(shape)) != needed:
            raise block.source.error(f"A sample of {names[place]} has {given} values, but its input takes {needed}.")
        steps: Any = next((one["input"][names[place]] for one in self.plan.files if names[place] in one["input"]), {})
        is_interleaved = "transforms" in steps and {"type": "Transpose"} not in steps["transforms"]
        return _Binding(variable, place, variable.shape, needed, variable.dtype, is_interleaved)

    def draws(self) -> dict[str, int]:
        """How far the transforms of images have used their random numbers."""
        return {key: value for key, value in self._packer.state().items() if key != POSITION}

    def epoch(
        self,
        number: int,
        samples: int,
        size: int,
        partition: Partition = ALONE,
        reads_apart: bool = True,
        draws: State | None = None,
    ) -> Iterator[Minibatch]:
        """A worker's part of each minibatch of an epoch.

        Args:
            number: The epoch, from 0.
            samples: The size of each epoch, or 0 for a sweep.
            size: The size of a minibatch, for all workers together.
            partition: Which worker this is.
            reads_apart: Whether workers may each read their own chunks. Otherwise each cuts its part out of the whole.
            draws: What `draws` gave before this epoch.
        """
        plan, samples = self.plan, samples or self.sweep
        self._packer.restore({**(draws or {}), POSITION: number * samples})
        source = _Stretch(
            self._packer, number * samples, (number + 1) * samples, NEVER if plan.crosses_sweeps else self.sweep
        )
        lanes = in_epoch(plan.lanes, number)
        if plan.is_truncated:
            length, size = (plan.truncation, size) if plan.truncation else (size, size * lanes)
            truncator, slots = (
                Truncator(Repartitioner(source), length),
                max(partition.share_of(size // length), 1) * length,
            )
            while cut := truncator.read(size, partition):
                yield self._bound(cut.columns, slots)
            return
        is_apart = reads_apart and self._chunks >= partition.workers and not plan.fills_lanes
        reading, cutting = (partition, ALONE) if is_apart else (ALONE, partition)
        reads = iter(lambda: source.read(size, reading), None)
        for first in reads:
            more = itertools.islice(reads, lanes - 1) if plan.fills_lanes else ()
            columns = join([first.columns, *(one.columns for one in more)]) if more else first.columns
            if plan.drops_short and columns[0].layout.rows < reading.share_of(size):
                continue
            if cutting.workers > 1:
                own = np.arange(cutting.rank, columns[0].layout.count, cutting.workers)
                if not len(own):
                    continue
                columns = [column.take(own) for column in columns]
            yield self._bound(columns, 0)

    def _bound(self, columns: list[Column], slots: int) -> Minibatch:
        own = {}
        for variable, place, shape, size, dtype, is_interleaved in self._bindings:
            rows, layout = columns[place]
            if type(rows) is np.ndarray:
                if rows.size != len(rows) * size:
                    raise ValueError(f"The images of {self._packer.path}, {rows.shape[1:]}, do not fit {variable}.")
                rows = rows.transpose(0, 2, 3, 1) if is_interleaved else rows
                rows = rows.reshape(len(rows), *shape).astype(dtype, copy=False)
            own[variable] = Column(rows, layout)
        return Minibatch(own, slots)

"""Sources and deserializers that users write, and the source of arrays in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntk._base.options import Record
from cntk._base.shapes import as_dtype, as_shape, is_concrete
from cntk._base.spans import span
from cntk._readers.columns import join_rows, slice_rows, take_rows
from cntk._readers.deserializer import Stream, running_total
from cntk._readers.packer import Packer
from cntk._readers.randomizer import Randomization
from cntk._readers.sampler import Limits
from cntk._readers.user_chunks import Chunks, UserPacker
from cntk._values.arrays import Host
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse, is_scipy_sparse
from cntk._values.value import Value
from cntk.io._config import FULL_DATA_SWEEP, INFINITELY_REPEAT, whole_number
from cntk.io._minibatch import STORAGE_FORMATS, MinibatchData, RoundedValue, SourceBase, StreamInformation

__all__ = ["MinibatchSourceFromData", "UserDeserializer", "UserMinibatchSource"]


class UserDeserializer:
    """The base of deserializers in Python. You make chunks; a `MinibatchSource` shuffles, cuts and checkpoints.

    Override `stream_infos`, `num_chunks` and `get_chunk`. It cannot be joined with other deserializers.

    Examples:
        >>> class Counter(C.io.UserDeserializer):
        ...     def stream_infos(self):
        ...         return [C.io.StreamInformation("n", 0, "dense", np.float32, (1,))]
        ...     def num_chunks(self):
        ...         return 3
        ...     def get_chunk(self, chunk_id):
        ...         return {"n": np.array([[2 * chunk_id], [2 * chunk_id + 1]])}
        >>> source = C.io.MinibatchSource(Counter(), randomize=False)
        >>> source.next_minibatch(3)[source.streams.n].asarray().ravel().tolist()
        [0.0, 1.0, 2.0]
    """

    def __init__(self) -> None:
        self.streams = Record()

    def stream_infos(self) -> list[StreamInformation]:
        """Override this to describe the streams."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos().")

    def num_chunks(self) -> int:
        """Override this to give the number of chunks."""
        raise NotImplementedError(f"{type(self).__name__} must define num_chunks().")

    def get_chunk(self, chunk_id: int) -> Mapping[str, Any]:
        """Override this to load a chunk. It is called on another thread, ahead of time, and again in each sweep.

        Args:
            chunk_id: The number of the chunk, from 0 and below `num_chunks()`.

        Returns:
            For each stream's name, an array or CSR matrix with a sample in each row, or a list with one of these for
            each sequence. All streams need the same number of sequences.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_chunk(chunk_id).")

    def _open(self, randomization: Randomization | None, limits: Limits, by_frames: bool) -> Packer:
        infos, count = list(self.stream_infos()), self.num_chunks()
        if not infos or not count:
            raise ValueError(f"{type(self).__name__} has {len(infos)} streams and {count} chunks, but needs both.")
        self.streams = Record(**{info.m_name: info for info in infos})
        types = [np.float64 if as_dtype(info.m_element_type) is np.float64 else np.float32 for info in infos]
        streams = [
            Stream(info.m_name, info.sample_shape, bool(info.m_storage_format), info.m_defines_mb_size, dtype)
            for info, dtype in zip(infos, types, strict=True)
        ]
        chunks = Chunks(streams, count, lambda chunk: self.get_chunk(chunk_id=chunk), randomization, by_frames)
        return UserPacker(chunks, limits)


class UserMinibatchSource(SourceBase):
    """The base of sources in Python, which make their own minibatches and keep their own position.

    Override `stream_infos` and `next_minibatch`, and for checkpoints `get_checkpoint_state` and
    `restore_from_checkpoint`. Call this constructor once `stream_infos` can answer: it fills in `streams`.
    """

    def __init__(self) -> None:
        self.streams = Record(**{info.m_name: info for info in self.stream_infos()})

    def next_minibatch(
        self, num_samples: int, number_of_workers: int, worker_rank: int, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """Override this to give one worker's part of the next minibatch.

        Args:
            num_samples: The most samples for all workers together.
            number_of_workers: How many workers share the data.
            worker_rank: Which of them asks, from 0.
            device: Where the data should go.

        Returns:
            A `MinibatchData` for each `StreamInformation`, or an empty dictionary once the source has ended.
        """
        raise NotImplementedError(f"{type(self).__name__} must define next_minibatch().")

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Override this to give the position in the data."""
        return {}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Override this to go to a position in the data.

        Args:
            state: What `get_checkpoint_state` gave.
        """
        if state:
            raise NotImplementedError(f"{type(self).__name__} has a checkpoint state but no restore_from_checkpoint().")

    def is_infinite(self) -> bool:
        """Override this if the source never ends."""
        return False


class _ArrayStream(NamedTuple):
    """One stream in memory: its rows, or for sequences a list with the rows of each."""

    info: StreamInformation
    data: Any
    offsets: np.ndarray | None


def _as_rows(name: str, data: Any) -> Host:
    if isinstance(data, Value):
        return data.data.host()
    if is_scipy_sparse(data):
        return Sparse.from_scipy(data)
    if not isinstance(data, np.ndarray):
        raise TypeError(f"The data of {name!r} must be an array, a CSR matrix or a Value, got {type(data).__name__}.")
    return data


def _array_stream(name: str, number: int, given: Any) -> _ArrayStream:
    data, declared = given if isinstance(given, tuple) else (given, None)
    if not (data.shape[0] if hasattr(data, "shape") else len(data)):
        raise ValueError(f"The data of {name!r} is empty.")
    is_listed = isinstance(data, list)
    is_sequence = is_listed if declared is None else len(getattr(declared, "dynamic_axes", None) or ()) > 1
    held: Any
    if is_sequence:
        items = data.as_sequences() if isinstance(data, Value) else data
        held = [_as_rows(name, item) for item in items]
        first, offsets = held[0], running_total(np.array([len(item) for item in held]))
    elif is_listed:
        items = [_as_rows(name, item) for item in data]
        held = join_rows([item if isinstance(item, Sparse) else item[None] for item in items])
        first, offsets = held, None
    else:
        first = held = _as_rows(name, data)
        offsets = None
    shape = tuple(first.shape[1:])
    wanted = getattr(declared, "shape", None)
    if wanted is not None and is_concrete(wanted := as_shape(wanted)):
        if np.prod(wanted) != np.prod(shape):
            raise ValueError(f"The samples of {name!r} have shape {shape}, but their type has shape {wanted}.")
        shape = wanted
    dtype = as_dtype(getattr(declared, "dtype", None) or first.dtype)
    return _ArrayStream(
        StreamInformation(name, number, STORAGE_FORMATS[isinstance(first, Sparse)], dtype, shape), held, offsets
    )


class MinibatchSourceFromData(UserMinibatchSource):
    """Minibatches from memory, in order and never across the end of a sweep, which is one pass over the data.

    Args:
        data_streams: The data of each stream, by name: an array, CSR matrix or `Value` with a sample in each row, or
            a list with one of these for each sequence. A pair of the data and its type, such as
            `Sequence[Tensor[3]]`, also states the shape and element type, and whether a list holds sequences or
            samples. All streams need the same number of samples or sequences.
        max_samples: The source ends after this many samples. `FULL_DATA_SWEEP` means one sweep. By default it never
            ends.

    Examples:
        >>> source = C.io.MinibatchSourceFromData({"x": np.zeros((5, 2), np.float32)})
        >>> [source.next_minibatch(3)[source.streams.x].num_samples for _ in range(3)]
        [3, 2, 3]
    """

    def __init__(self, data_streams: Mapping[str, Any], max_samples: int = INFINITELY_REPEAT) -> None:
        if not data_streams:
            raise ValueError("MinibatchSourceFromData needs at least one stream.")
        self._arrays = [_array_stream(name, number, given) for number, (name, given) in enumerate(data_streams.items())]
        counts = {held.info.name: len(held.data) for held in self._arrays}
        if len(set(counts.values())) > 1:
            raise TypeError(f"All streams need the same number of samples or sequences, but they have {counts}.")
        self._num_samples = len(self._arrays[0].data)
        self._max_samples = whole_number("max_samples", max_samples)
        self._cursor = self._total_num_samples = 0
        super().__init__()

    def stream_infos(self) -> list[StreamInformation]:
        """The descriptions of the streams."""
        return [held.info for held in self._arrays]

    def is_infinite(self) -> bool:
        """False, as in 2.7, even without `max_samples`."""
        return False

    def _end(self, room: int) -> int:
        """Where a minibatch ends that has at most `room` samples in each stream, but at least one sequence."""
        first, room = self._cursor, min(room, 2**62)
        ends = (
            first + room if offsets is None else int(offsets.searchsorted(offsets[first] + room, "right")) - 1
            for _, _, offsets in self._arrays
        )
        return min(max(min(ends), first + 1), self._num_samples)

    @span("slice arrays")
    def next_minibatch(
        self, num_samples: int, number_of_workers: int = 1, worker_rank: int = 0, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """One worker's part of the next minibatch.

        Args:
            num_samples: The most samples of any stream, for all workers together. Whole sequences are taken while they
                fit, but at least one.
            number_of_workers: How many workers share the minibatch. They take its samples, or its sequences, in turn.
            worker_rank: Which of them this is, from 0.
            device: Where the data goes. By default it stays on the CPU.

        Returns:
            A `MinibatchData` for each `StreamInformation`. It is empty once the source has ended, or if the minibatch
            has nothing for this worker.
        """
        if self._total_num_samples >= self._max_samples:
            return {}
        first = self._cursor
        last = self._end(min(whole_number("num_samples", num_samples, 1), self._max_samples - self._total_num_samples))
        samples_read = self._total_num_samples + max(
            last - first if offsets is None else int(offsets[last] - offsets[first]) for _, _, offsets in self._arrays
        )
        cursor = last % self._num_samples
        if self._max_samples == FULL_DATA_SWEEP and not cursor:
            samples_read = FULL_DATA_SWEEP
        is_sweep_end = not cursor or samples_read >= self._max_samples
        own = range(first + worker_rank, last, number_of_workers)
        result = {}
        for held in self._arrays if own else ():
            rows, layout = self._select(held, own)
            dtype = as_dtype(held.info.m_element_type)
            value: Value
            if dtype is np.float32 and rows.dtype.kind in "iu":
                value = RoundedValue.of(rows.copy(), layout, device)
            else:
                value = Value.packed(rows.astype(dtype), layout, device)
            result[held.info] = MinibatchData(value, len(own), len(rows), is_sweep_end)
        self._cursor, self._total_num_samples = cursor, samples_read  # Only now, so that Ctrl-C loses nothing.
        return result

    @staticmethod
    def _select(held: _ArrayStream, own: range) -> tuple[Host, Layout | None]:
        layout = None
        if held.offsets is not None:
            items = held.data[own.start : own.stop : own.step]
            rows, layout = join_rows(items), Layout([len(item) for item in items])
        elif own.step == 1:
            rows = slice_rows(held.data, own.start, own.stop)
        else:
            rows = take_rows(held.data, np.array(own))
        return rows.reshape((len(rows), *held.info.sample_shape)), layout

    def get_checkpoint_state(self) -> dict[str, Any]:
        """The next sequence and the number of samples read."""
        return {"cursor": self._cursor, "total_num_samples": self._total_num_samples}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Go back, or forward, to a position in the data.

        Args:
            checkpoint: What `get_checkpoint_state` gave for the same data.
        """
        cursor, samples = checkpoint.get("cursor"), checkpoint.get("total_num_samples")
        if cursor is None or samples is None or not 0 <= cursor < self._num_samples:
            raise ValueError(
                f"The checkpoint {dict(checkpoint)} is no position among {self._num_samples} items in memory."
            )
        self._cursor, self._total_num_samples = int(cursor), int(samples)

"""MinibatchSourceFromData: minibatches from arrays in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntk._base.dtypes import as_dtype
from cntk._base.shapes import as_shape, is_concrete
from cntk._base.spans import span
from cntk._readers.columns import join_rows, slice_rows, take_rows
from cntk._readers.deserializer import running_total
from cntk._values.arrays import Host
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse, is_scipy_sparse
from cntk._values.value import Value
from cntk.io._config import FULL_DATA_SWEEP, INFINITELY_REPEAT, whole_number
from cntk.io._minibatch import STORAGE_FORMATS, MinibatchData, RoundedValue, StreamInformation
from cntk.io._user import UserMinibatchSource

__all__ = ["MinibatchSourceFromData"]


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

    Example:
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

"""What a source hands out: the descriptions of its streams, and one stream's part of a minibatch."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._base.deprecation import warn_older
from cntk._base.shapes import CODE_OF_DTYPE, Shape, as_dtype, as_shape
from cntk._readers.columns import Column
from cntk._values.arrays import Host, NDArrayView
from cntk._values.batches import Batch, Target
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse
from cntk._values.value import Value
from cntk.io._config import FULL_DATA_SWEEP, INFINITELY_REPEAT

__all__ = ["MinibatchData", "StreamInformation"]

STORAGE_FORMATS = ("dense", "sparse")
"""In the order of CNTK's codes for them."""


class SampleLayout(tuple[int, ...]):
    """A shape that also answers as CNTK's native shapes do."""

    __slots__ = ()

    def dimensions(self) -> Shape:
        """The sizes, in Python's order."""
        return tuple(self)

    def rank(self) -> int:
        """The number of axes."""
        return len(self)

    def total_size(self) -> int:
        """The number of elements."""
        return int(np.prod(self))


class StreamInformation:
    """The name and type of a stream. It is the key to that stream's data in a minibatch.

    Sources make these. You make them for the `stream_infos` of a source or deserializer of your own.

    Args:
        name: The name by which `source.streams` has it.
        stream_id: A number that tells it from the other streams of its source, usually its place among them.
        storage_format: `"dense"` or `"sparse"`.
        dtype: The element type, such as `np.float32`.
        shape: The shape of one sample.
        defines_mb_size: Whether the size of a minibatch counts the samples of this stream.
    """

    def __init__(
        self, name: str, stream_id: int, storage_format: str, dtype: Any, shape: Any, defines_mb_size: bool = False
    ) -> None:
        if storage_format not in STORAGE_FORMATS:
            raise ValueError(f"The storage format of the stream {name!r} must be dense or sparse: {storage_format!r}.")
        self.m_name, self.m_id, self.m_defines_mb_size = name, stream_id, defines_mb_size
        self.storage_format, self.m_storage_format = storage_format, STORAGE_FORMATS.index(storage_format)
        self.m_element_type = CODE_OF_DTYPE[as_dtype(dtype)]
        self.sample_shape = as_shape(shape)
        self.m_sample_layout = SampleLayout(self.sample_shape)

    @property
    def name(self) -> str:
        """The name of the stream."""
        return self.m_name

    def _identity(self) -> tuple[Any, ...]:
        return self.m_name, self.m_id, self.m_storage_format, self.m_element_type, self.m_sample_layout

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StreamInformation) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.m_name)

    def __repr__(self) -> str:
        return f"{self.m_name}([{' x '.join(map(str, self.sample_shape))}])"


class SourceBase:
    """What built-in sources and users' sources have in common: finding a stream."""

    infinitely_repeat, full_data_sweep = INFINITELY_REPEAT, FULL_DATA_SWEEP

    def stream_infos(self) -> list[StreamInformation]:
        """The descriptions of all streams. A source of your own overrides this."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos().")

    def stream_info(self, name: Any) -> StreamInformation:
        """One stream's description. `source[name]` gives the same.

        Args:
            name: The stream's name, or a variable whose shape, element type and sparseness only that stream has.
        """
        infos = self.stream_infos()
        if isinstance(name, str):
            found = [info for info in infos if info.m_name == name]
        else:
            kind = (name.shape, CODE_OF_DTYPE[name.dtype], int(name.is_sparse))
            found = [info for info in infos if (info.sample_shape, info.m_element_type, info.m_storage_format) == kind]
        if len(found) != 1:
            raise RuntimeError(f"{len(found) or 'No'} streams match {name!r}; the source has {list(infos)}.")
        return found[0]

    def __getitem__(self, name: Any) -> StreamInformation:
        return self.stream_info(name)


class MinibatchData:
    """One stream's part of a minibatch. Trainers and `eval` take it as it is, and `len` counts its sequences.

    Args:
        value: The data.
        num_sequences: How many sequences it holds.
        num_samples: How many samples these have together.
        sweep_end: Whether a sweep, which is one pass over all the data, ends in this minibatch.
    """

    def __init__(self, value: Value, num_sequences: int, num_samples: int, sweep_end: bool) -> None:
        self._data, self.sweep_end = value, sweep_end
        self.number_of_sequences, self.number_of_samples = num_sequences, num_samples

    @property
    def data(self) -> Value:
        """The `Value`, which `eval` and trainers take."""
        return self._data

    @data.setter
    def data(self, value: Value) -> None:
        self._data = value

    @property
    def num_sequences(self) -> int:
        """The number of sequences."""
        return self.number_of_sequences

    @property
    def num_samples(self) -> int:
        """The number of samples in all sequences together."""
        return self.number_of_samples

    @property
    def end_of_sweep(self) -> bool:
        """Whether the last sequence of a sweep is in this minibatch."""
        return self.sweep_end

    @property
    def shape(self) -> Shape:
        """The shape of the padded data."""
        return self.data.shape

    @property
    def is_sparse(self) -> bool:
        """Whether the data is sparse."""
        return self.data.is_sparse

    @property
    def mask(self) -> np.ndarray:
        """An older spelling of `data.mask`."""
        warn_older("MinibatchData.mask", ".data.mask")
        return self.data.mask

    @property
    def value(self) -> Any:
        """An older spelling of `asarray()`, or of `as_sequences()` where the lengths differ."""
        warn_older("MinibatchData.value", ".asarray() or .as_sequences()")
        layout = self.data.layout
        return self.as_sequences() if layout is not None and layout.is_ragged else self.asarray()

    def asarray(self) -> Any:
        """The data as one array, padded with zeros."""
        return self.data.asarray()

    def as_sequences(self, variable: Any = None) -> list[Any]:
        """A list with one array, or CSR matrix, for each sequence, without padding.

        Args:
            variable: The input that the data is for. Only sparse data that was made without sequences needs it.
        """
        return self.data.as_sequences(variable)

    def __len__(self) -> int:
        return self.number_of_sequences

    def __repr__(self) -> str:
        counts = f"samples={self.number_of_samples}, seqs={self.number_of_sequences}"
        return f"MinibatchData(data={self.data}, {counts})"


def _numbers(rows: Host) -> np.ndarray:
    return rows.values if isinstance(rows, Sparse) else rows


class RoundedValue(Value):
    """Data that shows as float32, as in CNTK 2.7, while a float64 input gets all the digits that its file has.

    The `exact` rows are at hand, or are the column `at` of what `reread` gives.
    """

    def __init__(
        self,
        rows: Host,
        layout: Layout | None,
        device: DeviceDescriptor | None,
        exact: Host | None,
        reread: Callable[[], list[Column]] | None = None,
        at: int = 0,
    ) -> None:
        self._view, self._layout = NDArrayView.wrap(rows, device), layout
        self._exact, self._reread, self._at = exact, reread, at

    @staticmethod
    def of(exact: Host, layout: Layout | None, device: DeviceDescriptor | None) -> RoundedValue:
        """A value for rows of a wider type."""
        with np.errstate(over="ignore"):
            return RoundedValue(exact.astype(np.float32), layout, device, exact)

    def _read_again(self) -> Host | None:
        try:
            rows = self._reread()[self._at].rows if self._reread else None
        except (OSError, ValueError, IndexError):
            return None
        if rows is None or _numbers(rows).shape != (shown := _numbers(self._view.host())).shape:
            return None
        with np.errstate(over="ignore"):
            return rows if np.allclose(_numbers(rows).astype(np.float32), shown, atol=1e-37) else None

    def batch_for(self, target: Target) -> Batch:
        """The data as rows for one variable, in its element type."""
        if target.dtype == np.float64:
            if self._exact is None:
                self._exact, self._reread = self._read_again(), None
            if self._exact is not None:
                return Value.packed(self._exact, self._layout).batch_for(target)
            cause = "its minibatch was pickled, or its file has been changed or removed"
            warnings.warn(f"The data for {target} has only the digits of float32, as {cause}.", stacklevel=2)
        return super().batch_for(target)

    def __reduce__(self) -> tuple[Any, ...]:
        return RoundedValue, (self._view.host(), self._layout, self.device, self._exact)

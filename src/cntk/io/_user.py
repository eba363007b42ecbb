"""The bases of the sources and deserializers that users write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._base.dtypes import as_dtype
from cntk._base.options import Record
from cntk._readers.deserializer import Stream
from cntk._readers.packer import Packer
from cntk._readers.randomizer import Randomization
from cntk._readers.sampler import Limits
from cntk._readers.user_chunks import Chunks, UserPacker
from cntk._values.devices import DeviceDescriptor
from cntk.io._config import FULL_DATA_SWEEP, INFINITELY_REPEAT
from cntk.io._minibatch import MinibatchData, StreamInformation, find_stream

__all__ = ["UserDeserializer", "UserMinibatchSource"]


class UserDeserializer:
    """The base of deserializers in Python. A source shuffles their chunks, cuts minibatches and keeps the position."""

    def __init__(self) -> None:
        self.streams = Record()

    def stream_infos(self) -> list[StreamInformation]:
        """Override this to describe the streams."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos().")

    def num_chunks(self) -> int:
        """Override this to give the number of chunks."""
        raise NotImplementedError(f"{type(self).__name__} must define num_chunks().")

    def get_chunk(self, chunk_id: int) -> Mapping[str, Any]:
        """Override this to give, by stream name, an array or CSR matrix of samples, or a list with one per sequence."""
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


class UserMinibatchSource:
    """The base of sources in Python. Call its constructor once `stream_infos` can answer."""

    infinitely_repeat, full_data_sweep = INFINITELY_REPEAT, FULL_DATA_SWEEP

    def __init__(self) -> None:
        self.streams = Record(**{info.m_name: info for info in self.stream_infos()})

    def stream_infos(self) -> list[StreamInformation]:
        """Override this to describe the streams."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos().")

    def stream_info(self, name: Any) -> StreamInformation:
        """The stream of this name, or the only one that fits a variable."""
        return find_stream(self.stream_infos(), name)

    def __getitem__(self, name: Any) -> StreamInformation:
        return self.stream_info(name)

    def next_minibatch(
        self, num_samples: int, number_of_workers: int, worker_rank: int, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """Override this to give a worker's part of the next minibatch by stream, or an empty dictionary at the end."""
        raise NotImplementedError(f"{type(self).__name__} must define next_minibatch().")

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Override this to give the position in the data."""
        return {}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Override this to go to a position that `get_checkpoint_state` gave."""
        if state:
            raise NotImplementedError(f"{type(self).__name__} has a checkpoint state but no restore_from_checkpoint().")

    def is_infinite(self) -> bool:
        """Override this if the source never ends."""
        return False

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
from cntk.io._minibatch import MinibatchData, SourceBase, StreamInformation

__all__ = ["UserDeserializer", "UserMinibatchSource"]


class UserDeserializer:
    """The base of deserializers in Python. You make chunks; a `MinibatchSource` shuffles, cuts and checkpoints.

    Override `stream_infos`, `num_chunks` and `get_chunk`. It cannot be joined with other deserializers.

    Example:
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

"""What a source asks of a file format, the settings that its deserializers share, and their cache of chunks."""

from __future__ import annotations

import abc
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from cntk._base.shapes import Shape
from cntk._base.text import DataError
from cntk._readers.background import Background, Item, Job, Result, on_all_cores
from cntk._readers.columns import Column, join

CHUNK_BYTES = 32 << 20


class Settings:
    """The options of a source that concern its deserializers."""

    def __init__(self, max_errors: int = 0, is_quiet: bool = False, is_threaded: bool = True) -> None:
        self.is_joined = False
        """Whether there are several deserializers, so that the keys of sequences are needed."""
        self.has_text_keys = False
        """Whether keys are names, as with speech data, rather than numbers."""
        self.dtype: Any = np.float32
        """The type into which text is parsed."""
        self._max_errors, self._is_quiet, self._is_threaded = max_errors, is_quiet, is_threaded
        self._skipped: set[str] = set()
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results for all items, from several threads if that is allowed."""
        return on_all_cores(function, items) if self._is_threaded else [function(item) for item in items]

    def warn(self, message: str) -> None:
        """Give a warning, but not again in later sweeps."""
        if message not in self._warned and not self._is_quiet:
            self._warned.add(message)
            warnings.warn(message, stacklevel=2)

    def skip_or_raise(self, mistake: str) -> None:
        """Count a sequence that has to be skipped, or raise its mistake if the allowance is used up."""
        with self._lock:
            if mistake not in self._skipped and len(self._skipped) >= self._max_errors:
                limit = f" That is more mistakes than max_errors={self._max_errors}." if self._max_errors else ""
                raise DataError(mistake + limit) from None
            self._skipped.add(mistake)
        self.warn(f"{mistake} The sequence is skipped.")


class Stream(NamedTuple):
    """One kind of data that every sequence has. Images may have no shape until they are decoded."""

    name: str
    shape: Shape | None
    is_sparse: bool = False
    defines_size: bool = False
    dtype: Any = np.float32
    """The type that users see. The rows may be float64 all the same, for inputs of that type."""


def sizing_stream(streams: Sequence[Stream]) -> int | None:
    """Which stream's samples count towards a minibatch's size, if it is not the longest."""
    marked = [index for index, stream in enumerate(streams) if stream.defines_size]
    if len(marked) > 1:
        names = " and ".join(repr(streams[index].name) for index in marked)
        raise DataError(f"Only one stream can have defines_mb_size, but {names} have it.")
    return marked[0] if marked else None


def compact(lengths: np.ndarray) -> np.ndarray:
    """The same lengths in as little memory as will hold them, which is none if all are 1."""
    if len(lengths) and lengths.min() == lengths.max() == 1:
        return ones(len(lengths))
    return lengths.astype(np.min_scalar_type(lengths.max(initial=0)))


def ones(count: int) -> np.ndarray:
    """The lengths of `count` sequences of one sample."""
    return np.broadcast_to(np.uint8(1), count)


def running_total(counts: np.ndarray) -> np.ndarray:
    """The sum before each count, then the sum of all."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=totals[1:])
    return totals


def number_keys(places: np.ndarray) -> np.ndarray:
    """The keys of sequences that have none but their places in the file."""
    return places.astype(f"S{len(str(places.max(initial=0)))}")


class Deserializer(abc.ABC):
    """Numbered sequences, grouped into chunks: the units that are shuffled, held in memory and given to workers."""

    path: str
    """The file, for messages."""
    streams: list[Stream]
    lengths: np.ndarray
    """For each sequence, the samples that it counts as."""
    chunk_sizes: np.ndarray
    """For each chunk, its number of sequences, which is never 0."""
    members: Sequence[Deserializer] = ()
    """The deserializers that this one is made of."""
    chunks_per_block = 1
    """How many chunks are put in order at once; more than one where a chunk is a single image."""
    decodes = False
    """Whether fetching is slow and random, so that it is done for exactly one minibatch at a time."""
    is_broadcast = False
    """Whether each sequence is one sample that stands for every frame of the first deserializer's sequence."""

    @cached_property
    def chunk_starts(self) -> np.ndarray:
        """The first sequence of each chunk, then the number of sequences."""
        return running_total(self.chunk_sizes)

    @cached_property
    def chunk_samples(self) -> np.ndarray:
        """For each chunk, its number of samples."""
        if self.lengths.strides == (0,):
            return self.chunk_sizes * int(self.lengths[0])
        return np.add.reduceat(self.lengths, self.chunk_starts[:-1], dtype=np.int64)

    def chunk_of(self, sequences: np.ndarray) -> np.ndarray:
        """The chunk of each of these sequences."""
        return self.chunk_starts.searchsorted(sequences, "right") - 1

    def keys(self) -> np.ndarray:
        """For each sequence the byte string by which other files refer to it."""
        return number_keys(np.arange(len(self.lengths)))

    @abc.abstractmethod
    def fetch(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> list[Column]:
        """A new column for each stream with these sequences, or with `steps` one frame of each."""

    def keep(self, chunks: np.ndarray) -> None:
        """Begin to load these chunks, in this order, and free all others."""
        for member in self.members:
            member.keep(chunks)

    def close(self) -> None:
        """End all work on other threads, which would keep the deserializer alive."""
        for member in self.members:
            member.close()

    def random_state(self) -> dict[str, int]:
        """How far the random numbers of transforms have been used. The keys differ by the names of the streams."""
        return {key: value for member in self.members for key, value in member.random_state().items()}

    def set_random_state(self, state: dict[str, int]) -> None:
        """Return to a `random_state`. Keys that are missing count as 0."""
        for member in self.members:
            member.set_random_state(state)


class Chunk(Protocol):
    """A chunk in memory."""

    def take(self, sequences: np.ndarray, steps: np.ndarray | None) -> list[Column]:
        """As `Deserializer.fetch`, with sequences counted from the start of the chunk."""


class Table(NamedTuple):
    """A chunk that is a column for each stream."""

    columns: list[Column]

    def take(self, sequences: np.ndarray, steps: np.ndarray | None) -> list[Column]:
        """The given sequences of each column."""
        return [column.take(sequences, steps) for column in self.columns]


class ChunkedDeserializer(Deserializer):
    """A format that is loaded a chunk at a time, on a thread that works ahead of the consumer."""

    def __init__(self) -> None:
        self._held: dict[int, Job[Chunk]] = {}
        self._loader = Background()

    @abc.abstractmethod
    def load(self, chunk: int) -> Chunk:
        """Read a chunk from the file."""

    def _request(self, chunk: int) -> Job[Chunk]:
        if chunk not in self._held:
            self._held[chunk] = self._loader.submit(partial(self.load, chunk))
        return self._held[chunk]

    def keep(self, chunks: np.ndarray) -> None:
        """Begin to load these chunks, in this order, and free all others."""
        wanted = chunks.tolist()
        for chunk in self._held.keys() - wanted:
            self._held.pop(chunk).cancel()
        for chunk in wanted:
            self._request(chunk)

    def close(self) -> None:
        """Stop loading, and free all chunks."""
        self._loader.stop()
        self._held.clear()

    def _take(self, chunk: int, sequences: np.ndarray, steps: np.ndarray | None) -> list[Column]:
        return self._request(chunk).result().take(sequences - self.chunk_starts[chunk], steps)

    def fetch(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> list[Column]:
        """Take the sequences chunk by chunk, then put them in the order asked for."""
        chunks = self.chunk_of(sequences)
        if chunks.min() == chunks.max():
            return self._take(int(chunks[0]), sequences, steps)
        order = np.argsort(chunks, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1)
        parts = [self._take(int(chunks[at[0]]), sequences[at], None if steps is None else steps[at]) for at in groups]
        back = np.argsort(order)
        return [column.take(back) for column in join(parts)]

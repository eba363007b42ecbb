"""MinibatchSource: minibatches from deserializers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from cntk._base.deprecation import warn_older
from cntk._base.dictionary import SizeT
from cntk._base.options import Record
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._base.spans import span
from cntk._readers.deserializer import Settings
from cntk._readers.factory import open_packer
from cntk._readers.packer import Minibatch
from cntk._readers.randomizer import Randomization
from cntk._readers.reader import Batcher, Reader, Reread
from cntk._readers.repartition import Repartitioner
from cntk._readers.sampler import ALONE, Limits, Partition
from cntk._readers.truncation import Truncator
from cntk._values.devices import DeviceDescriptor, use_default_device
from cntk._values.value import Value
from cntk.io._config import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    INFINITELY_REPEAT,
    MinibatchSourceConfig,
    plain,
    whole_number,
)
from cntk.io._deserializers import CTFDeserializer, Path, StreamDef
from cntk.io._minibatch import STORAGE_FORMATS, MinibatchData, RoundedValue, SourceBase, StreamInformation
from cntk.io._user import UserDeserializer

__all__ = ["MinibatchSource", "StreamConfiguration", "text_format_minibatch_source"]

P = ParamSpec("P")


def _open_as(config: MinibatchSourceConfig, dtype: Any) -> Batcher:
    in_samples, deserializers = config.randomization_window_in_samples, config.deserializers
    window = in_samples or config.randomization_window_in_chunks
    randomization = Randomization(window, bool(in_samples), config.randomization_seed) if window else None
    limits = Limits(config.max_samples, config.max_sweeps)
    if deserializers and all(isinstance(one, Mapping) for one in deserializers):
        settings = Settings(config.max_errors, not config.trace_level, config.is_multithreaded.chosen is not False)
        settings.dtype = dtype
        packer = open_packer(deserializers, settings, randomization, limits, config.is_frame_mode_enabled)
    elif len(deserializers) == 1 and isinstance(deserializers[0], UserDeserializer):
        packer = deserializers[0]._open(randomization, limits, config.is_frame_mode_enabled)
    else:
        kinds = [type(one).__name__ for one in deserializers]
        raise ValueError(f"A source takes deserializers of files, or one UserDeserializer alone, got {kinds}.")
    return (
        Truncator(Repartitioner(packer), config.truncation_length)
        if config.truncation_length
        else Repartitioner(packer)
    )


def _taking_epoch_size(constructor: Callable[P, None]) -> Callable[P, None]:
    """Accept the older name of `max_samples`, without showing it in the signature."""

    @functools.wraps(constructor)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        if "epoch_size" in kwargs:
            if "max_samples" in kwargs:
                raise TypeError("epoch_size is an older spelling of max_samples; give only one of them.")
            warn_older("epoch_size=", "max_samples=")
            kwargs["max_samples"] = kwargs.pop("epoch_size")
        constructor(*args, **kwargs)

    return call


class MinibatchSource(SourceBase):
    r"""Minibatches from files, or from a `UserDeserializer`: shuffled, loaded ahead of time, and resumable.

    A *sample* is one row, image or frame, and a *sequence* is one or more samples that belong together. A *chunk* is
    the run of sequences that a deserializer loads at once, and a *sweep* is one pass over all the data. Each sweep
    shuffles the chunks, and then the sequences within a *window* of chunks, which is what stays in memory.

    Args:
        deserializers: One deserializer, or a list of them for files whose sequences are joined by key. The first sets
            the order and the chunks. A sequence that another one lacks is skipped, with a warning.
        max_samples: The source ends after this many samples, counted over all workers, though it finishes a sequence
            that it has begun. `FULL_DATA_SWEEP` means one sweep. By default it never ends.
        max_sweeps: The source ends after this many sweeps. It excludes `max_samples`.
        randomization_window_in_chunks: The size of the window in chunks. With 0 for both windows, nothing is shuffled.
        randomization_window_in_samples: The size of the window in samples. It needs 0 for the one in chunks.
        randomization_seed: The seed of the first sweep's order. Each later sweep adds 1 to it.
        trace_level: `TraceLevel.Error` silences the warnings about the data. The other levels all show them.
        multithreaded_deserializer: With False, text is parsed and images are decoded on one thread instead of on all
            cores. The minibatches are the same.
        frame_mode: Whether each frame of a sequence is a sequence of its own, so that frames are shuffled.
        truncation_length: Cuts sequences into pieces of at most this many frames, for truncated backpropagation
            through time. A minibatch of `size` samples has `size // truncation_length` lanes, each of which goes on
            in the next minibatch, and all streams come out dense. 0 keeps sequences whole. It excludes `frame_mode`.
        randomize: With False, sequences come in the order of the file, and the windows and the seed have no effect.
        max_errors: How many faulty sequences of the files are skipped, each with a warning, before one raises an error.

    Examples:
        >>> from pathlib import Path
        >>> from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs
        >>> _ = Path("train.ctf").write_text("|x 1 2\n|x 3 4\n|x 5 6\n")
        >>> deserializer = CTFDeserializer("train.ctf", StreamDefs(features=StreamDef("x", 2)))
        >>> source = MinibatchSource(deserializer, max_sweeps=1, randomize=False)
        >>> x = C.input_variable(2)
        >>> while minibatch := source.next_minibatch(2, {x: source.streams.features}):
        ...     print(C.reduce_sum(x).eval(minibatch).tolist(), minibatch[x].end_of_sweep)
        [3.0, 7.0] False
        [11.0] True
    """

    default_randomization_window_in_chunks = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS

    @_taking_epoch_size
    def __init__(
        self,
        deserializers: Any,
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: Any = 1,
        multithreaded_deserializer: bool | None = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        listed = deserializers if isinstance(deserializers, list | tuple) else [deserializers]
        config = MinibatchSourceConfig(listed, randomize)
        config.max_samples = whole_number("max_samples", max_samples, 1)
        config.max_sweeps = whole_number("max_sweeps", max_sweeps)
        if randomize:
            config.randomization_window_in_chunks = whole_number("The window", randomization_window_in_chunks)
            config.randomization_window_in_samples = whole_number("The window", randomization_window_in_samples)
        config.randomization_seed = whole_number("randomization_seed", randomization_seed)
        config.truncation_length = whole_number("truncation_length", truncation_length)
        config.max_errors = whole_number("max_errors", max_errors)
        config.trace_level, config.is_frame_mode_enabled = trace_level, bool(frame_mode)
        if multithreaded_deserializer is not None:
            config.is_multithreaded.set(multithreaded_deserializer)
        config.check()
        config.deserializers = [plain(one) if isinstance(one, Mapping) else one for one in config.deserializers]
        kinds = [one.get("type") for one in config.deserializers if isinstance(one, Mapping)]
        self._reader = Reader(functools.partial(_open_as, config), "CNTKTextFormatDeserializer" in kinds)
        self._is_infinite = config.max_samples == config.max_sweeps == INFINITELY_REPEAT
        self._infos = [
            StreamInformation(
                name, number, STORAGE_FORMATS[is_sparse], dtype, UNKNOWN_SHAPE if shape is None else shape, counts
            )
            for number, (name, shape, is_sparse, counts, dtype) in enumerate(self._reader.streams)
        ]
        self._dtypes = {info: stream.dtype for info, stream in zip(self._infos, self._reader.streams, strict=True)}
        self._streams = Record(**{info.name: info for info in self._infos})

    def stream_infos(self) -> list[StreamInformation]:
        """The descriptions of all streams."""
        return list(self._infos)

    @property
    def streams(self) -> Record:
        """The descriptions of the streams, as attributes named after them."""
        return self._streams

    def is_infinite(self) -> bool:
        """Whether the source never ends."""
        return self._is_infinite

    @span("read minibatch")
    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: DeviceDescriptor | None = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> dict[Any, MinibatchData]:
        """The next minibatch, which may run on into the next sweep.

        Args:
            minibatch_size_in_samples: The most samples for all workers together. Whole sequences are taken while they
                fit, but at least one.
            input_map: The stream for each input variable, such as `{x: source.streams.features}`. By default the result
                has all streams, each under its `StreamInformation`.
            device: Where the data goes. By default, the default device.
            num_data_partitions: How many workers share the data, by default 1. They take turns by chunk if it is
                shuffled, so it needs at least as many chunks, and otherwise by sequence.
            partition_index: Which of these workers this is, from 0.

        Returns:
            A `MinibatchData` for each key of `input_map`, or an empty dictionary once the source has ended.
        """
        size, partition = minibatch_size_in_samples, ALONE
        if type(size) is not int or not 0 < size < 2**62:
            size = min(whole_number("The minibatch size", size, 1), 2**62)
        if num_data_partitions is not None or partition_index is not None:
            partition = Partition(1 if num_data_partitions is None else num_data_partitions, partition_index or 0)
            if not 0 <= partition.rank < partition.workers:
                raise ValueError(f"There is no partition {partition.rank} among {partition.workers}.")
        for key, info in input_map.items() if input_map else ():
            if info not in self._dtypes:
                raise ValueError(f"input_map gives {info!r} for {key}, but the source's streams are {self._infos}.")
        return self._reader.read(size, partition, functools.partial(self._deliver, input_map, device))

    def _deliver(
        self,
        input_map: Mapping[Any, StreamInformation] | None,
        device: DeviceDescriptor | None,
        minibatch: Minibatch | None,
        reread: Reread | None,
    ) -> dict[Any, MinibatchData]:
        if minibatch is None:
            return {}
        device, data = device or use_default_device(), {}
        for info, dtype in self._dtypes.items():
            rows, layout = minibatch.columns[info.m_id]
            value: Value
            if rows.dtype.type is not dtype:
                value = RoundedValue.of(rows, layout, device)
            elif reread is not None:
                value = RoundedValue(rows, layout, device, None, reread, info.m_id)
            else:
                value = Value.packed(rows, layout, device)
            data[info] = MinibatchData(value, layout.count, layout.rows, minibatch.is_sweep_end)
        return {key: data[info] for key, info in input_map.items()} if input_map else data

    def get_next_minibatch(self, size: int, *more: Any) -> dict[Any, MinibatchData]:
        """`next_minibatch` for all streams, with the arguments of CNTK's native method.

        Args:
            size: The size in samples, or 0 if that comes next.
            *more: After a 0, the size in samples and perhaps the number of workers and this one's rank. A device may
                come last.
        """
        sizes: tuple[Any, ...] = (size, *more)
        numbers, device = (sizes[:-1], sizes[-1]) if isinstance(sizes[-1], DeviceDescriptor) else (sizes, None)
        if len(numbers) not in (1, 2, 4) or (len(numbers) > 1 and numbers[0]):
            raise ValueError(f"A minibatch's size is counted in samples, never in sequences; got {sizes}.")
        size, *partition = numbers[1:] or numbers
        return self.next_minibatch(size, None, device, *partition)

    def get_checkpoint_state(self) -> dict[str, int]:
        """The position in the data, as a dictionary of numbers."""
        return {key: SizeT(value) for key, value in self._reader.state().items()}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, int]) -> None:
        """Go back, or forward, to a position in the data.

        Args:
            checkpoint: What `get_checkpoint_state` gave, here or in CNTK 2.7, for the same data and options.
        """
        self._reader.restore({key: whole_number(key, value) for key, value in plain(checkpoint).items()})

    @property
    def current_position(self) -> dict[str, int]:
        """The checkpoint state, which can be assigned to."""
        return self.get_checkpoint_state()

    @current_position.setter
    def current_position(self, position: Mapping[str, int]) -> None:
        self.restore_from_checkpoint(position)


class StreamConfiguration:
    """An older spelling of `StreamDef`, for `text_format_minibatch_source`.

    Args:
        name: The name by which the source knows the stream.
        dim: How many values one sample has.
        is_sparse: Whether the file lists the samples as `index:value`.
        stream_alias: The word after `|` in the file. By default, the name.
        defines_mb_size: Whether the size of a minibatch counts the samples of this stream.
    """

    def __init__(
        self, name: str, dim: Any, is_sparse: bool = False, stream_alias: str = "", defines_mb_size: bool = False
    ) -> None:
        warn_older("StreamConfiguration", "StreamDef")
        self.m_stream_name, self.m_dim, self.m_is_sparse = name, dim, is_sparse
        self.m_stream_alias, self.m_defines_mb_size = stream_alias, defines_mb_size


def text_format_minibatch_source(
    path: Path,
    stream_configs: Sequence[StreamConfiguration],
    epoch_size: int = INFINITELY_REPEAT,
    randomize: bool = True,
) -> MinibatchSource:
    """An older spelling of `MinibatchSource(CTFDeserializer(path, streams), max_samples=epoch_size)`.

    Args:
        path: A file in CNTK's text format.
        stream_configs: A `StreamConfiguration` for each stream to read.
        epoch_size: The source ends after this many samples. By default it never ends.
        randomize: Whether each sweep is shuffled.
    """
    warn_older("text_format_minibatch_source", "MinibatchSource(CTFDeserializer(...))")
    streams = {
        one.m_stream_name: StreamDef(
            one.m_stream_alias, one.m_dim, one.m_is_sparse, defines_mb_size=one.m_defines_mb_size
        )
        for one in stream_configs
    }
    return MinibatchSource(CTFDeserializer(path, streams), max_samples=epoch_size, randomize=randomize)

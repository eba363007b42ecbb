"""The way to read CNTK text before there were deserializers."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from cntk.io._config import INFINITELY_REPEAT
from cntk.io._deserializers import CTFDeserializer, Path, StreamDef
from cntk.io._source import MinibatchSource

__all__ = ["StreamConfiguration", "text_format_minibatch_source"]


class StreamConfiguration:
    """An older spelling of `StreamDef`, which carries the stream's name."""

    def __init__(
        self, name: str, dim: Any, is_sparse: bool = False, stream_alias: str = "", defines_mb_size: bool = False
    ) -> None:
        warnings.warn("StreamConfiguration is an older spelling; use StreamDef.", DeprecationWarning, stacklevel=2)
        self.m_stream_name, self.m_dim, self.m_is_sparse = name, dim, is_sparse
        self.m_stream_alias, self.m_defines_mb_size = stream_alias, defines_mb_size


def text_format_minibatch_source(
    path: Path,
    stream_configs: Sequence[StreamConfiguration],
    epoch_size: int = INFINITELY_REPEAT,
    randomize: bool = True,
) -> MinibatchSource:
    """An older spelling of `MinibatchSource(CTFDeserializer(path, streams), max_samples=epoch_size)`."""
    message = "text_format_minibatch_source is an older spelling; use MinibatchSource(CTFDeserializer(...))."
    warnings.warn(message, DeprecationWarning, stacklevel=2)
    streams = {
        one.m_stream_name: StreamDef(
            one.m_stream_alias, one.m_dim, one.m_is_sparse, defines_mb_size=one.m_defines_mb_size
        )
        for one in stream_configs
    }
    return MinibatchSource(CTFDeserializer(path, streams), max_samples=epoch_size, randomize=randomize)

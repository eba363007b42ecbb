"""The options of a source, checked in one place."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from cntk._base.options import get_global_option
from cntk._readers.sampler import ONE_SWEEP, UNLIMITED

__all__ = ["DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS", "FULL_DATA_SWEEP", "INFINITELY_REPEAT"]

INFINITELY_REPEAT = UNLIMITED
"""As `max_samples` or `max_sweeps`: no limit."""
FULL_DATA_SWEEP = ONE_SWEEP
"""As `max_samples`: as many as the data has."""
DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 128
"""With chunks of 32 MiB, 4 GiB of a file."""

GROUP = "_deserializers"
"""The key under which one description holds several."""


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """An argument as an int. A float without a fraction, such as 1e6, will do."""
    if not isinstance(value, numbers.Real) or not least <= float(value) <= 2**64 or value % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)  # type: ignore[call-overload]


def plain(value: Any) -> Any:
    """A copy of a description or a checkpoint without the wrappers of native dictionary values."""
    value = getattr(value, "content", value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


class OptionalFlag:
    """A flag that may be left undecided."""

    def __init__(self) -> None:
        self.chosen: bool | None = None

    def set(self, value: bool) -> None:
        """Decide."""
        self.chosen = bool(value)


class MinibatchSourceConfig:
    """The deserializers and options of a source, under the native names."""

    def __init__(self, deserializers: Sequence[Any], randomize: bool = True) -> None:
        self.deserializers = [
            member
            for one in deserializers
            for member in (one[GROUP] if isinstance(one, Mapping) and GROUP in one else [one])
        ]
        self.max_samples = self.max_sweeps = INFINITELY_REPEAT
        self.randomization_window_in_chunks = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS if randomize else 0
        self.randomization_window_in_samples = self.randomization_seed = 0
        self.truncation_length = self.max_errors = 0
        self.trace_level: Any = get_global_option("trace_level", 1)
        self.is_frame_mode_enabled = False
        self.is_multithreaded = OptionalFlag()

    def check(self) -> None:
        """Refuse options that exclude each other."""
        if INFINITELY_REPEAT not in (self.max_samples, self.max_sweeps):
            raise RuntimeError(f"Give max_samples or max_sweeps, not both: {self.max_samples} and {self.max_sweeps}.")
        if self.randomization_window_in_chunks and self.randomization_window_in_samples:
            raise RuntimeError("A randomization window in samples needs randomization_window_in_chunks=0.")
        if self.is_frame_mode_enabled and self.truncation_length:
            raise RuntimeError("frame_mode and truncation_length cannot be used together.")


def to_dictionary(config: MinibatchSourceConfig) -> dict[str, Any]:
    """The options under the keys of CNTK's reader configuration."""
    config.check()
    window = config.randomization_window_in_samples or config.randomization_window_in_chunks
    has_images = any(one["type"].endswith("ImageDeserializer") for one in config.deserializers)
    chosen = config.is_multithreaded.chosen
    entries = {
        "deserializers": plain(config.deserializers),
        "frameMode": config.is_frame_mode_enabled,
        "multiThreadedDeserialization": has_images if chosen is None else chosen,
        "randomize": bool(window),
        "traceLevel": int(config.trace_level),
    }
    if window:
        entries["randomizationWindow"], entries["randomizationSeed"] = window, config.randomization_seed
        entries["sampleBasedRandomizationWindow"] = bool(config.randomization_window_in_samples)
    if config.truncation_length:
        entries["truncated"], entries["truncationLength"] = True, config.truncation_length
    if config.max_errors:
        entries["maxErrors"] = config.max_errors
    return entries

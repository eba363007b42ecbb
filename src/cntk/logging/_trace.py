"""How much the readers report on stderr."""

from __future__ import annotations

import enum

from cntk._base.options import get_global_option, set_global_option

__all__ = ["TraceLevel", "get_trace_level", "set_trace_level"]


class TraceLevel(enum.IntEnum):
    """What is reported: only errors, warnings too, or also progress."""

    Error = 0
    Warning = 1
    Info = 2


def set_trace_level(value: TraceLevel | int) -> None:
    """Set the level for the whole process."""
    set_global_option("trace_level", TraceLevel(value))


def get_trace_level() -> TraceLevel:
    """The level of the process, by default `Warning`."""
    return get_global_option("trace_level", TraceLevel.Warning)

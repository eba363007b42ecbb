"""Seeing what happens: progress, and searching and drawing graphs."""

import enum as _enum

from cntk._base import options as _options
from cntk._base.borrowed import borrowed
from cntk.logging.graph import *
from cntk.logging.progress_print import *


class TraceLevel(_enum.IntEnum):
    """What a minibatch source reports on standard error: only errors, or from `Warning` on also the data it skips."""

    Error = 0
    Warning = 1
    Info = 2


def set_trace_level(value: TraceLevel | int) -> None:
    """Set what `get_trace_level` returns.

    As in CNTK 2.7, this does not silence a `MinibatchSource`, which goes by its own `trace_level`.

    Args:
        value: A `TraceLevel`, or its number.
    """
    _options.set_global_option("trace_level", TraceLevel(value))


def get_trace_level() -> TraceLevel:
    """The level of the process, by default `Warning`."""
    return _options.get_global_option("trace_level", TraceLevel.Warning)


__getattr__ = borrowed(globals(), "Enum unique")

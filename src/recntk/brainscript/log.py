"""The log: where it goes, its time stamps, and warnings about settings."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

from recntk.brainscript.config import Config

is_stamped = ContextVar("is_stamped", default=False)


def now() -> str:
    """The date and time as the log writes them."""
    return time.strftime("%m/%d/%Y %H:%M:%S")


def log(text: str, stamp: bool = True) -> None:
    """Writes lines to the log. With `timestamping`, those that are not empty begin with the time."""
    start = f"{now()}: " if stamp and is_stamped.get() else ""
    print("".join(f"{line and start}{line}\n" for line in text.split("\n")), end="", file=sys.stderr, flush=True)


def warn(message: object, *_: object) -> None:
    """Logs a warning. It also stands in for `warnings.showwarning`."""
    log(f"WARNING: {message}")


def warn_of_unread(*blocks: Config) -> None:
    """Warns of the settings that nothing has asked for."""
    for block in blocks:
        for message in block.unread():
            warn(message)


def warn_of_lacking(config: Config, *names: str) -> None:
    """Warns of those among some aids to diagnosis, none of which changes a result, that are switched on."""
    for name in names:
        if (value := config.find(name)) and value.string.lower() not in ("", "0", "f", "false"):
            warn(f"{value.place()}: {name} is not supported, and has no effect.")


@contextlib.contextmanager
def logging_as(config: Config, commands: list[str], rank: int | None) -> Iterator[None]:
    """Sends the log and all warnings where the top level says. `rank` is None unless training is parallel."""
    with contextlib.ExitStack() as stack:
        stack.callback(is_stamped.reset, is_stamped.set(config.flag("timestamping", False)))
        path, appends = config.path("stderr", ""), config.flag("appendLogFile", False)
        if path == "-":
            stack.enter_context(contextlib.redirect_stderr(sys.stdout))
        elif path:
            if is_stamped.get():
                path = "_".join([path, *commands]) + ".log" + ("" if rank is None else f"rank{rank}")
            elif rank:
                path += f".rank{rank}"
            log(f"Redirecting stderr to file {path}")
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            file = stack.enter_context(open(path, "a" if appends else "w", encoding="utf-8", errors="backslashreplace"))
            stack.enter_context(contextlib.redirect_stderr(file))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = warn  # type: ignore[assignment]
        yield

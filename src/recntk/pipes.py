"""The encoding of what the commands print."""

import codecs
import io
import os
import sys


def print_any_text() -> None:
    """Have pipes and files get UTF-8, and not Windows' code page. What a terminal's encoding lacks is escaped."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")

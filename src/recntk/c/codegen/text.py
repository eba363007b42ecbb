"""Numbers, strings and comments in C."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np


def c_float(value: float) -> str:
    """The shortest literal that gives the same float32."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isfinite(single):
        return f"{single!s}f"
    return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "-INFINITY"


def c_string(text: str) -> str:
    """A string literal of UTF-8 bytes. Question marks are escaped because of trigraphs."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'


def c_comment(text: str) -> str:
    """Text that is safe inside a comment."""
    return re.sub(r"[^A-Za-z0-9 _.,:;+=()\[\]/-]", "_", text)[:200]


def indented(lines: Sequence[str]) -> list[str]:
    """The lines, one level deeper."""
    return [f"    {line}" for line in lines]

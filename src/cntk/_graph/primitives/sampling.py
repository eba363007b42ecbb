"""Primitives that draw random numbers. Each keeps its stream's seed and position in its attributes."""

from __future__ import annotations

from typing import Any

from cntk._base.dictionary import SizeT
from cntk._base.seeds import take_seed
from cntk._graph.primitive import declare, same_shape

_STREAM = {"rngSeed": SizeT, "rngOffset": SizeT}
_FRESH = {"rngSeed": 0, "rngOffset": 0}


def new_stream(seed: int | None) -> dict[str, Any]:
    """The attributes of a stream that has not been drawn from."""
    return {"rngSeed": take_seed(seed), "rngOffset": 0}


declare("Dropout", 15, 1, same_shape, attributes={"dropoutRate": float, **_STREAM}, defaults=_FRESH)

"""Keeping PyTorch's threads from fighting other processes for the cores."""

from __future__ import annotations

import os

_SPINS = "10000"


def limit_spinning() -> None:
    """Have idle OpenMP threads sleep soon, unless the user has chosen how they wait. Call it before PyTorch loads.

    By default they spin for milliseconds after each op. If another process wants a core too, the spinning thread holds
    up the working one, and a small model's step takes hundreds of times as long.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)

"""Switches for the whole process."""

from __future__ import annotations

from cntk._base.options import set_global_option
from cntk._base.seeds import set_fixed_random_seed

__all__ = ["force_deterministic", "set_checked_mode"]


def set_checked_mode(enable: bool) -> None:
    """Accepted either way: sequence lengths are always checked here, and there is no padding to watch."""


def force_deterministic(seed: int) -> None:
    """Make runs repeatable: every automatic seed is `seed`, and only deterministic kernels are used."""
    set_fixed_random_seed(seed)
    set_global_option("force_deterministic", True)

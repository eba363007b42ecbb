"""The one counter from which parameters, random ops and learners take a seed when the user gives none."""

from __future__ import annotations

from dataclasses import dataclass

AUTO_SEED = 2**64 - 3
"""The seed that asks for the next automatic one."""


@dataclass
class _Counter:
    value: int = 0
    fixed: bool = False


_counter = _Counter()


def take_seed(seed: int | None = None, *, workers: int = 1, rank: int = 0) -> int:
    """`seed` itself if the user chose it, else the next automatic one, which differs by `rank` among `workers`."""
    if seed is not None and seed != AUTO_SEED:
        return int(seed)
    if _counter.fixed:
        return _counter.value
    _counter.value += 1
    return (_counter.value - 1) * workers + rank


def get_random_seed() -> int:
    """The next automatic seed, without taking it."""
    return _counter.value


def is_random_seed_fixed() -> bool:
    """Whether all automatic seeds are the same."""
    return _counter.fixed


def reset_random_seed(value: int = 0) -> None:
    """Count automatic seeds from `value` again."""
    _counter.value, _counter.fixed = int(value), False


def set_fixed_random_seed(value: int) -> None:
    """Make every automatic seed `value`."""
    _counter.value, _counter.fixed = int(value), True

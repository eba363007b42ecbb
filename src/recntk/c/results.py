"""What a compile reports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Compilation:
    """What `compile_model` made and measured."""

    folder: Path
    name: str
    library: Path
    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    is_recurrent: bool
    flash_bytes: int
    """Code and weights, without libm."""
    ram_bytes: int
    """The arena and the state, without the caller's inputs and outputs."""
    errors: dict[str, float]
    """The largest error as a share of the largest output, for "host" and for the emulator if it ran."""
    layer_seconds: list[tuple[str, float]]
    """With `profile`, each layer's time in one prediction on the host."""

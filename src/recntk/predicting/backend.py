"""A model that is ready to run, whatever runs it. `RUNNERS` has a row for each kind of model."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from recntk.onnx_files import is_foreign


@dataclass(frozen=True)
class Port:
    """An input or the output. An item of it has `shape`, with an axis of steps in front if it is a sequence."""

    name: str
    shape: tuple[int, ...]
    """Negative sizes are free."""
    is_sequence: bool = False
    is_sparse: bool = False
    """Whether items may come as SciPy matrices, with a row for each step or a single row."""

    @property
    def size(self) -> int:
        """How many numbers a sample has."""
        if min(self.shape, default=0) < 0:
            raise ValueError(f"The input {self.name!r} has no fixed shape, so its data must be .npy or pictures.")
        return math.prod(self.shape)


class Backend(Protocol):
    """Computes one output of a model."""

    inputs: list[Port]
    output: Port
    metadata: Mapping[str, Any]
    notes: list[str]
    """What the user should know about the choices made."""

    def run(self, items: Sequence[Sequence[Any]]) -> Sequence[np.ndarray]:
        """The output for each item of a batch, given the batch's items of each input."""


RUNNERS: list[tuple[Callable[[Path], bool], str]] = [
    (is_foreign, "recntk.predicting.runtime:RuntimeBackend"),
    (Path.is_dir, "recntk.predicting.compiled:CompiledBackend"),
    (lambda path: True, "recntk.predicting.graph:GraphBackend"),
]
"""A test of the path and, as "module:name", what opens it with the arguments of `open_backend`. The first fit wins."""


def open_backend(path: Path, node: str | None = None, fed: Collection[str] = ()) -> Backend:
    """The model at `path`, set to compute `node` or else its prediction. `fed` names inputs that the user supplies."""
    opener = next(opener for fits, opener in RUNNERS if fits(path))
    return pkgutil.resolve_name(opener)(path, node, fed)

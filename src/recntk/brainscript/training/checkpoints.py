"""The files of a training run: a model for each epoch, and beside it the state from which training goes on."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import shutil
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cntk._base.atomic import atomic_write
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from cntk._workers.group import Group

_ORIGINAL_STARTS = tuple(word.encode("utf-16-le") for word in ("BVersion", "BCKP"))
_ORIGINAL_RATE = "BLearnRate\0".encode("utf-16-le")


@dataclass
class Progress:
    """All that training knows after an epoch, but for the weights and what the learners hold."""

    samples: int = 0
    minibatches: int = 0
    rate: float = 0.0
    """Per sample."""
    is_adjusted: bool = False
    """Whether the rate has left its schedule."""
    size: int = 0
    criterion: float = math.inf
    """That of the last interval, which the next one is to beat."""
    recent: list[float] = field(default_factory=list)
    """The criterion of each epoch of this interval."""
    found_rates: list[float] = field(default_factory=list)
    best: dict[str, tuple[float, int]] = field(default_factory=dict)
    """For each validated figure, its least value and the epoch of that."""
    draws: dict[str, int] = field(default_factory=dict)


class Files:
    """The models and checkpoints under one `modelPath`. Epochs are counted by how many are `done`."""

    def __init__(self, final: str, epochs: int, group: Group) -> None:
        self.final, self._epochs, self._group = final, epochs, group

    def model(self, done: int) -> str:
        """The path of a model."""
        return self.final if done == self._epochs else f"{self.final}.{done}"

    def _state(self, done: int) -> Path:
        return Path(f"{self.model(done)}.ckp")

    def latest(self) -> int | None:
        """The last epoch that has a model, but not one that is older than that of the epoch before."""
        folder, name = os.path.split(self.final)
        if not os.path.isdir(folder or "."):
            return None
        endings = [other[len(name) + 1 :] for other in os.listdir(folder or ".") if other.startswith(f"{name}.")]
        numbers = {self._epochs, *(int(ending) for ending in endings if ending.isdecimal())}
        times = {
            n: os.path.getmtime(self.model(n)) for n in numbers if n <= self._epochs and os.path.exists(self.model(n))
        }
        return max((done for done, time in times.items() if time >= times.get(done - 1, time)), default=None)

    def change(self, write: Callable[[], object]) -> None:
        """Has the first worker write, while the others wait."""
        self._group.barrier()
        if not self._group.rank:
            write()
        self._group.barrier()

    def save_state(self, done: int, progress: Progress, learners: dict[str, Any]) -> None:
        """Writes a checkpoint."""
        with atomic_write(self._state(done)) as file:
            write_dictionary(file, {"progress": json.dumps(dataclasses.asdict(progress)), "learners": learners})

    def load_state(self, done: int) -> tuple[Progress | None, dict[str, Any] | None]:
        """What a checkpoint has, if it is there. One of CNTK's gives the counts and the rate, but no learners."""
        if not (path := self._state(done)).exists():
            return None, None
        with open(path, "rb") as file:
            head = file.read(256)
        try:
            if head.startswith(_ORIGINAL_STARTS):
                samples, rate, criterion = struct.unpack_from("<Qdd", head.partition(_ORIGINAL_RATE)[2])
                return Progress(samples, rate=rate, criterion=criterion), None
            state = read_dictionary(path)
            return Progress(**json.loads(state["progress"])), state["learners"]
        except (ValueError, KeyError, TypeError, struct.error) as error:
            raise ValueError(f"{path} is no checkpoint ({error}). Delete it to go on without momentum.") from None

    def remove_state(self, done: int) -> None:
        """Deletes a checkpoint, if it is there."""
        self._state(done).unlink(missing_ok=True)

    def remove(self, epochs: range) -> None:
        """Deletes the models and checkpoints of some epochs."""
        for done in epochs:
            Path(self.model(done)).unlink(missing_ok=True)
            self.remove_state(done)

    def copy(self, done: int, path: str) -> None:
        """Copies an epoch's model."""
        with open(self.model(done), "rb") as source, atomic_write(path) as target:
            shutil.copyfileobj(source, target)

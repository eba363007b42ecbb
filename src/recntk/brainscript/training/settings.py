"""The `SGD` block: its schedules, each with a value for each epoch, and its other options."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from recntk.brainscript.config import Config, in_epoch, number, sizes
from recntk.brainscript.figures import Pace
from recntk.brainscript.log import warn_of_lacking

_MEMORY_ONLY = "maxSamplesInRAM numSubminibatches maxTempMemSizeInSamplesForCNN packThresholdSizeInKB executionEngine"


def _schedule(block: Config, name: str, is_valid: Callable[[float], bool], rule: str) -> list[float]:
    values = block.array(name, number, [])
    if not all(map(is_valid, values)):
        raise block.error(name, f"Each value of {name} must be {rule}.")
    return values


def _shares(block: Config, name: str) -> list[float]:
    return _schedule(block, name, lambda value: 0 <= value < 1, "at least 0 and below 1")


def _amounts(block: Config, name: str) -> list[float]:
    return _schedule(block, name, lambda value: 0 <= value < math.inf, "a finite number of at least 0")


def _only(block: Config, given: dict[str, list[float]]) -> tuple[str, list[float]]:
    """The one of some schedules that is set."""
    names = [name for name, values in given.items() if values]
    if len(names) > 1:
        raise block.error(names[1], f"Set {names[0]} or {names[1]}, not both.")
    return (names[0], given[names[0]]) if names else ("", [])


class Settings:
    """What an `SGD` block says about epochs. The update rule, the adjustment and the workers read their own parts."""

    def __init__(self, block: Config) -> None:
        self.block, self.model_path = block, block.path("modelPath")
        self.epochs, self.epoch_size = block.integer("maxEpochs"), block.integer("epochSize", 0)
        self.sizes = sizes(block, "minibatchSize", 256)
        self._rate_name, self.rates = _only(
            block, {name: _amounts(block, name) for name in ("learningRatesPerSample", "learningRatesPerMB")}
        )
        momentums = {name: _shares(block, name) for name in ("momentumPerMB", "momentumPerSample")}
        momentums["momentumAsTimeConstant"] = [
            time and math.exp(-1 / time) for time in _amounts(block, "momentumAsTimeConstant")
        ]
        self._momentum_name, self._momentums = _only(block, momentums)
        self._is_truncated = block.flag("truncated", False)
        self.dropout = _shares(block, "dropoutRate") or [0]
        self.normalization = [
            block.array(f"batchNormalization{kind}TimeConstant", number, [0.0]) or [0.0] for kind in ("", "Blend")
        ]
        self.is_traced = block.integer("traceLevel", 0) > 0
        self.pace = Pace(block.integer("numMBsToShowResult", 10), block.integer("firstMBsToShowResult", 0))
        self.board_folder = block.path("tensorBoardLogDir", "")
        self.board_pace = Pace(block.integer("tensorBoardNumMBsToLogResult", self.pace.every))
        self.keeps_checkpoints = block.flag("keepCheckPointFiles", False)
        self.keeps_best = block.flag("saveBestModelPerCriterion", False)
        self.precomputes_on_all = block.flag("useAllDataForPreComputedNode", True)
        block.accept(*_MEMORY_ONLY.split())
        warn_of_lacking(block, "gradientCheck", "numMBsToCUDAProfile")

    def samples_meant(self, epoch: int, lanes: int) -> int:
        """The samples that a value per minibatch is meant for. With truncation, a size is that of each lane."""
        size = in_epoch(self.sizes, epoch)
        return size * lanes if self._is_truncated and size > 1 else size

    def rate(self, epoch: int, lanes: int) -> float:
        """The scheduled rate per sample. Schedules have single precision, which shows in the log."""
        samples = self.samples_meant(epoch, lanes) if self._rate_name == "learningRatesPerMB" else 1
        return float(np.float32(in_epoch(self.rates, epoch)) / np.float32(samples))

    def momentum(self, epoch: int, lanes: int) -> float:
        """The momentum per sample."""
        samples = self.samples_meant(epoch, lanes) if self._momentum_name in ("", "momentumPerMB") else 1
        return float(np.float32(in_epoch(self._momentums or [0.9], epoch))) ** (1 / samples)

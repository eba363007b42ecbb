"""The `ParallelTrain` block: how several workers share the training."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk._workers.group import Group
from cntk.learners._learner import LearnerBase
from cntk.train.distributed import block_momentum_distributed_learner, data_parallel_distributed_learner
from recntk.brainscript.config import Config, in_epoch, sizes

_METHODS = ["None", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD"]


class Sharing:
    """The way in which workers combine what they learn. A single process does not read the block."""

    def __init__(self, sgd: Config, group: Group) -> None:
        self.method, self.reads_apart, self._first, self._bits = "None", True, 0, [32]
        # The top level's switch has the same name.
        given = sgd.find("ParallelTrain")
        if group.count == 1 or given is None or given.string[:1] not in "[{":
            return
        block, self._workers = sgd.block("ParallelTrain"), group.count
        self.method = block.choice("parallelizationMethod", _METHODS, "None")
        self._first = block.integer("parallelizationStartEpoch", 1, least=1) - 1
        self.reads_apart = block.flag("distributedMBReading", True)
        block.accept("syncPerfStats", "DataParallelASGD", *_METHODS)
        own = block.block(self.method, optional=True)
        if self.method == "DataParallelSGD":
            self._bits = sizes(own, "gradientBits", 32)
            for name, only in (
                ("useBufferedAsyncGradientAggregation", False),
                ("useZeroThresholdFor1BitQuantization", True),
            ):
                if own.flag(name, only) != only:
                    raise own.error(name, f"{name} can only be {str(only).lower()}.")
        else:
            self._read_blocks(own, self.method == "BlockMomentumSGD")

    def _read_blocks(self, own: Config, has_momentum: bool) -> None:
        """Averaging is block momentum without the momentum, on the mean of the workers' changes."""
        each = 120_000 if has_momentum else 40_000
        for name in "syncFrequencyInFrames", "syncPeriod", "blockSizePerWorker":
            each = own.integer(name, each, least=1)
        size = own.integer("blockSize", each * self._workers, least=self._workers)
        self._block: tuple[int, float, bool, bool, float] = size, 0, False, False, 1 / self._workers
        if has_momentum:
            if not 0 <= (momentum := own.number("blockMomentumPerSync", 1 - 1 / self._workers)) < 1:
                raise own.error("blockMomentumPerSync", "A momentum must be at least 0 and below 1.")
            time = own.number("blockMomentumAsTimeConstant", momentum and -size / math.log(momentum))
            flags = own.flag("useNesterovMomentum", True), own.flag("resetSGDMomentum", True)
            self._block = size, time, *flags, own.number("blockLearningRate", 1)

    def mode(self, epoch: int) -> tuple[str, int]:
        """The method of an epoch, and the bits of its gradients."""
        return ("None", 32) if epoch < self._first else (self.method, in_epoch(self._bits, epoch))

    def joined(self, learners: Sequence[LearnerBase], epoch: int) -> list[LearnerBase]:
        """Learners that work with their twins as this epoch's method says."""
        method, bits = self.mode(epoch)
        if method == "DataParallelSGD":
            return [data_parallel_distributed_learner(learner, 0, bits) for learner in learners]
        return [one if method == "None" else block_momentum_distributed_learner(one, *self._block) for one in learners]

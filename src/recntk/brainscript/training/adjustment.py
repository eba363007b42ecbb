"""The `AutoAdjust` block: changing the rate after an epoch, and searching for a rate or a minibatch size before one."""

from __future__ import annotations

import math
from collections.abc import Callable

from recntk.brainscript.config import Config, in_epoch, sizes
from recntk.brainscript.log import log
from recntk.brainscript.training.checkpoints import Progress
from recntk.brainscript.training.settings import Settings

Trial = Callable[[float, int, int], float]
"""Gives the criterion of training at a rate and a minibatch size on so many samples, and undoes the training."""

_GOLDEN = 0.618
_SIZE_STEP = 64
_MODES = {"none": "", "false": "", "adjustAfterEpoch": "after", "afterEpoch": "after", "after": "after"}
_MODES |= {"searchBeforeEpoch": "before", "beforeEpoch": "before", "before": "before"}


class Adjustment:
    """The rules by which the rate and the minibatch size go on once their schedules have ended."""

    def __init__(self, settings: Settings) -> None:
        block: Config = settings.block.block("AutoAdjust", optional=True)
        self._settings, self.mode = settings, _MODES[block.choice("autoAdjustLR", _MODES, "none")]
        if not settings.rates and self.mode != "before":
            raise settings.block.source.error("The SGD block needs learningRatesPerSample or learningRatesPerMB.")
        self.least_rate = settings.block.number("minLearningRatePerSample", 1e-9)
        self.interval = max(block.integer("learnRateAdjustInterval", 1), 1)
        self.goes_back = block.flag("loadBestModel", True) and self.mode == "after"
        self.by_validation = block.flag("useCVSetControlLRIfCVExists", True)
        self.by_metric = block.flag("useEvalCriterionControlLR", False)
        self._keeps_falling = block.flag("continueReduce", False)
        self._too_little = block.number("reduceLearnRateIfImproveLessThan", 0)
        self._plenty = block.number("increaseLearnRateIfImproveMoreThan", math.inf)
        self._down, self._up = (
            block.number("learnRateDecreaseFactor", 0.618),
            block.number("learnRateIncreaseFactor", 1.382),
        )
        if not 0 <= self._down <= 1 <= self._up:
            raise block.source.error(
                "learnRateDecreaseFactor must be at most 1, and learnRateIncreaseFactor at least 1."
            )
        self._remembered, self._fine_epochs = (
            block.integer("numPrevLearnRates", 5, least=1),
            block.integer("numBestSearchEpoch", 1),
        )
        self._adapts_size = block.flag("autoAdjustMinibatch", False)
        self._size_interval = block.integer("minibatchSizeTuningFrequency", 1, least=1)
        self._largest = block.integer("minibatchSizeTuningMax", 1 << 20, least=1)
        self._margin = block.number("minibatchSearchCriterionErrorMargin", 1) / 100
        self._trial_minibatches = sizes(block, "numMiniBatch4LRSearch", 500)
        self._trial_samples = sizes(block, "numSamples4Search", 1) if "numSamples4Search" in block else []

    def verdict(self, epoch: int, criterion: float, progress: Progress) -> float | None:
        """Notes an epoch's criterion. At the end of an interval, gives the mean over it."""
        progress.recent.append(criterion)
        if (epoch + 1) % self.interval:
            return None
        mean, progress.recent = sum(progress.recent) / len(progress.recent), []
        return mean

    def applies(self, epoch: int) -> bool:
        """Whether the rate is adjusted after this epoch."""
        return self.mode == "after" and epoch >= len(self._settings.rates)

    def adjust(self, criterion: float, progress: Progress) -> bool:
        """Changes the rate by what an interval has gained. False means that training is over."""
        before, has_fallen = progress.criterion, progress.is_adjusted
        gain = before - criterion
        is_poor = math.isnan(criterion) or (before < math.inf and gain <= self._too_little * before)
        if self._keeps_falling and is_poor and has_fallen:
            return False
        if is_poor or (self._keeps_falling and has_fallen):
            progress.rate, progress.is_adjusted = progress.rate * self._down, True
            log(f"learnRatePerSample reduced to {progress.rate:.8g}")
        elif not self._keeps_falling and before < math.inf and gain > self._plenty * before:
            progress.rate, progress.is_adjusted = progress.rate * self._up, True
            log(f"learnRatePerSample increased to {progress.rate:.8g}")
        return True

    def _samples(self, epoch: int) -> int:
        """How many a trial takes."""
        usual = in_epoch(self._trial_minibatches, epoch) * in_epoch(self._settings.sizes, epoch)
        return min(in_epoch(self._trial_samples or [usual], epoch), self._settings.epoch_size or 2**62)

    def search_rate(self, epoch: int, progress: Progress, trial: Trial) -> float:
        """The largest rate that does no harm; in the first epochs, the one below it that does most good."""
        size, samples, whole = in_epoch(self._settings.sizes, epoch), self._samples(epoch), self._settings.epoch_size
        bound = untrained = trial(0, size, samples)
        if progress.criterion < math.inf:
            bound += (math.sqrt(samples / whole) if whole else 0.3) * max(progress.criterion - untrained, 0)
        high = max(progress.found_rates) / _GOLDEN if progress.found_rates else 1 / (8 * math.sqrt(size))
        while not (at_high := trial(high, size, samples)) <= bound and high > 0.3 * self.least_rate and high > 0:
            high *= _GOLDEN
        if epoch < self._fine_epochs:
            at_low = trial(low := 0.01 / size, size, samples)
            while high > 1.2 * low:
                if at_high > at_low:
                    at_high = trial(high := high * _GOLDEN, size, samples)
                else:
                    at_low = trial(low := low / _GOLDEN, size, samples)
            high = low if at_low < at_high else high
        progress.found_rates = [*progress.found_rates, high][-self._remembered :]
        log(
            f" SearchForBestLearnRate Epoch[{epoch + 1}]: Best learningRatePerSample = {high:.10g}, "
            f"baseCriterion={bound:.10g}"
        )
        return high

    def size(self, epoch: int, progress: Progress, slowing: float, trial: Trial) -> int:
        """The scheduled minibatch size, or the largest that trains about as well.

        `slowing` is the rate as a share of the first epoch's. The smaller it is, the larger the least size.
        """
        least, most = in_epoch(self._settings.sizes, epoch), self._largest
        if not self._adapts_size or epoch < len(self._settings.sizes):
            return least
        least = int(least / math.sqrt(slowing)) if 0 < slowing < 1 else least
        if epoch >= 2 and progress.size:
            if epoch >= self._size_interval and (epoch + 1) % self._size_interval:
                return progress.size
            least, most = max(least, progress.size // 2), min(most, 2 * progress.size)
        chosen, bound, step = most, None, 0
        while (exact := least * 2 ** (step / 2)) <= most:
            size = max(int(exact / _SIZE_STEP + 0.5), 1) * _SIZE_STEP
            criterion = trial(progress.rate, size, self._samples(epoch))
            bound = criterion * (1 + self._margin) if bound is None else bound
            if step and not criterion <= bound:
                break
            chosen, step = size, step + 1
        if chosen != progress.size:
            log(f"Minibatch size adapted to {chosen}.")
        return chosen

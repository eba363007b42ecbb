"""The update rule of an `SGD` block, as learners whose rate and momentum are set for each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from cntk._graph.variables import Parameter
from cntk.learners import _rules as rules
from cntk.learners._builtin import Learner
from cntk.learners._learner import UpdateOptions
from cntk.learners._schedules import Schedule
from recntk.brainscript.config import Config
from recntk.brainscript.networks import Network


def _per_sample(value: float) -> Schedule:
    return Schedule(value, minibatch_size=1)


@dataclass(eq=False)
class _FSAdaGrad(rules.FSAdaGrad):
    target: float
    """The size to which gradients are brought."""

    def advance(self, decay: rules.Decay, samples: int) -> None:
        super().advance(decay, samples * self.target**2)  # type: ignore[arg-type]


def _rule(block: Config) -> Callable[[], rules.Rule]:
    """What makes the rule. Each learner needs its own."""
    kind = block.choice("gradUpdateType", ["None", "AdaGrad", "RmsProp", "FSAdaGrad", "normal", "simple"], "None")
    momentum = rules.Nesterov if block.flag("useNAG", False) else rules.Momentum
    normalizes = block.flag("normWithAveMultiplier", True)
    defaults = {"gamma": 0.99, "wgt_inc": 1.2, "wgt_dec": 0.75, "wgt_max": 10, "wgt_min": 0.1}
    gamma, grow, shrink, most, least = (block.number(f"rms_{name}", value) for name, value in defaults.items())
    if (time := block.number("varianceTimeConstant", 720_000)) <= 0:
        raise block.error("varianceTimeConstant", "varianceTimeConstant must be above 0.")
    target = block.number("fsAdagradTargetAvDenom", 1)
    if block.flag("useAdagrad", False) or kind == "AdaGrad":
        return lambda: rules.AdaGrad(normalizes)
    if kind == "RmsProp":
        return lambda: rules.RMSProp(gamma, grow, shrink, most, least, normalizes)
    if kind == "FSAdaGrad":
        return lambda: _FSAdaGrad(_per_sample(0), True, _per_sample(math.exp(-1 / time)), target)
    return lambda: momentum(_per_sample(0), True)


class EpochLearner(Learner):
    """Learns the parameters that have one `learningRateMultiplier`."""

    def __init__(
        self, parameters: list[Parameter], multiplier: float, rule: rules.Rule, options: UpdateOptions
    ) -> None:
        super().__init__(parameters, _per_sample(0), rule, options)
        self._multiplier = multiplier

    def begin_epoch(self, rate: float, momentum: float) -> None:
        """Takes the values per sample from now on. AdaGrad and RmsProp have no momentum."""
        self._learning_rate_schedule = _per_sample(rate * self._multiplier)
        if isinstance(self._rule, rules.Momentum | rules.Nesterov | rules.FSAdaGrad):
            self._rule.schedule = _per_sample(momentum)


def learners_for(block: Config, network: Network, criterion: str) -> list[EpochLearner]:
    """The learners of all that a criterion trains."""
    rule = _rule(block)
    options = UpdateOptions(
        block.number("L1RegWeight", 0),
        block.number("L2RegWeight", 0),
        Schedule(block.number("gaussianNoiseInjectStd", 0)),
        block.number("clippingThresholdPerSample", math.inf),
        block.flag("gradientClippingWithTruncation", True),
    )
    spared = network.normalization_parameters(every=block.flag("disableRegInBatchNormalization", False))
    groups: dict[tuple[float, bool], list[Parameter]] = {}
    for name, parameter in network.parameters(criterion).items():
        groups.setdefault((network.multiplier(name), name in spared), []).append(parameter)
    if not groups:
        raise block.source.error(f"The criterion {criterion} depends on no parameter that can be trained.")
    return [
        EpochLearner(parameters, multiplier, rule(), replace(options, l1=0, l2=0) if is_spared else options)
        for (multiplier, is_spared), parameters in groups.items()
    ]

"""The functions that make the built-in learners."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from cntk._base.deprecation import warn_older
from cntk._graph.variables import Parameter
from cntk.learners._builtin import Learner
from cntk.learners._learner import Options
from cntk.learners._schedules import (
    Schedule,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
    rate_and_size,
    schedule_for_learner,
)

if TYPE_CHECKING:
    from cntk.learners._rules import Rule

_VARIANCE_MOMENTUM = momentum_as_time_constant_schedule(720000)
_UNIT_RATE = learning_parameter_schedule_per_sample(1)
_settings = {"unit_gain": True}


def default_unit_gain_value() -> bool:
    """What `set_default_unit_gain_value` has set, for passing on as a learner's `unit_gain`."""
    return _settings["unit_gain"]


def set_default_unit_gain_value(value: bool) -> None:
    """Set what `default_unit_gain_value` returns. As in CNTK 2.7, a learner that is not given it uses unit gain."""
    _settings["unit_gain"] = bool(value)


class _Common:
    """The arguments that all learners take, read from a function's arguments by name."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._parameters, self._epoch_size = given["parameters"], given["epoch_size"]
        lr = copy.copy(_UNIT_RATE) if given["lr"] is _UNIT_RATE else given["lr"]
        self._lr, self._size = rate_and_size(given["use_mean_gradient"], given["minibatch_size"], lr, self._epoch_size)
        self._options = Options(
            float(given["l1_regularization_weight"]),
            float(given["l2_regularization_weight"]),
            copy.copy(learning_parameter_schedule(given["gaussian_noise_injection_std_dev"])),
            float(given["gradient_clipping_threshold_per_sample"]),
            bool(given["gradient_clipping_with_truncation"]),
        )
        if not self._options.threshold >= 0:
            raise ValueError(f"The threshold for clipping cannot be negative, got {self._options.threshold}.")

    def momentum(self, momentum: Any) -> Schedule:
        schedule = copy.copy(schedule_for_learner(momentum, self._size, self._epoch_size))
        if schedule.minibatch_size and min(schedule._values) < 0:
            raise ValueError(f"A momentum that is scaled to the minibatch cannot be negative, got {schedule}.")
        return schedule

    def learner(self, rule: Rule, reported: Mapping[str, Schedule] | None = None) -> Learner:
        return Learner(self._parameters, self._lr, rule, self._options, self._size, reported)


def sgd(
    parameters: Iterable[Parameter],
    lr: Any,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Stochastic gradient descent. The other learners take these arguments too.

    `lr` is a schedule, or what `learning_parameter_schedule` takes with `minibatch_size` and `epoch_size`. With
    `minibatch_size=IGNORE` (formerly `use_mean_gradient`) the rule sees the mean gradient, and else the sum.
    Each gradient is clipped, element by element or without truncation by its norm, and gets the L2 term. Noise and the
    L1 shrinkage follow the update.
    """
    from cntk.learners._rules import Rule

    return _Common(locals()).learner(Rule())


def momentum_sgd(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Gradient descent with momentum. With `unit_gain`, each new gradient is weighted by 1 - momentum."""
    from cntk.learners._rules import Momentum

    common = _Common(locals())
    schedule = common.momentum(momentum)
    return common.learner(Momentum(schedule, unit_gain), {"Momentum": schedule})


def nesterov(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Gradient descent with Nesterov's momentum, which looks one step ahead."""
    from cntk.learners._rules import Nesterov

    common = _Common(locals())
    return common.learner(Nesterov(common.momentum(momentum), unit_gain))


def adam(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    variance_momentum: Any = _VARIANCE_MOMENTUM,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    epsilon: float = 1e-8,
    adamax: bool = False,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Adam, or with `adamax` its variant on the largest gradient.

    The step is about `lr` divided by the minibatch size, unless `minibatch_size=IGNORE`, which gives the usual Adam.
    """
    from cntk.learners._rules import Adam

    common = _Common(locals())
    if epsilon < 0:
        raise ValueError(f"epsilon cannot be negative, got {epsilon}.")
    rule = Adam(common.momentum(momentum), unit_gain, common.momentum(variance_momentum), float(epsilon), adamax)
    return common.learner(rule)


def fsadagrad(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    variance_momentum: Any = _VARIANCE_MOMENTUM,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """CNTK's forerunner of Adam: momentum on gradients that are divided by their running size."""
    from cntk.learners._rules import FSAdaGrad

    common = _Common(locals())
    return common.learner(FSAdaGrad(common.momentum(momentum), unit_gain, common.momentum(variance_momentum)))


def adagrad(
    parameters: Iterable[Parameter],
    lr: Any,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaGrad. With `need_ave_multiplier`, the factors on a parameter's elements are scaled to a mean of 1."""
    from cntk.learners._rules import AdaGrad

    return _Common(locals()).learner(AdaGrad(need_ave_multiplier))


def adadelta(
    parameters: Iterable[Parameter],
    lr: Any = _UNIT_RATE,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaDelta. `rho` is the share of its running averages that each minibatch keeps."""
    from cntk.learners._rules import AdaDelta

    return _Common(locals()).learner(AdaDelta(float(rho), float(epsilon)))


def rmsprop(
    parameters: Iterable[Parameter],
    lr: Any,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """RMSProp, whose average of squares keeps the share `gamma`.

    Each element also has a factor between `min` and `max`, multiplied by `inc` while its gradient keeps its sign and
    else by `dec`. `need_ave_multiplier` is as in `adagrad`.
    """
    from cntk.learners._rules import RMSProp

    if not (0 < gamma < 1 and 0 < dec < 1 < inc and 0 < min < max):
        raise RuntimeError(
            "rmsprop needs 0 < gamma < 1, 0 < dec < 1 < inc and 0 < min < max; "
            f"got {gamma=}, {inc=}, {dec=}, {max=}, {min=}."
        )
    return _Common(locals()).learner(RMSProp(gamma, inc, dec, max, min, need_ave_multiplier))


@dataclass
class AdditionalLearningOptions:
    """The arguments that all learners take. `dict_options` may hold a size under `Learner._MINIBATCH_SIZE`."""

    l1_regularization_weight: float = 0.0
    l2_regularization_weight: float = 0.0
    gaussian_noise_injection_std_dev: Any = 0.0
    gradient_clipping_threshold_per_sample: float = math.inf
    gradient_clipping_with_truncation: bool = True
    dict_options: dict[str, Any] = field(default_factory=dict)


def adam_learner(
    parameters: Iterable[Parameter],
    lr: Schedule,
    momentum: Schedule,
    unit_gain: bool,
    variance_momentum: Schedule,
    epsilon: float = 1e-8,
    adamax: bool = False,
    options: AdditionalLearningOptions | None = None,
) -> Learner:
    """`adam` with its common arguments in one object. The minibatch size in there leaves the schedules as they are."""
    shared = asdict(options or AdditionalLearningOptions())
    size = shared.pop("dict_options").get(Learner._MINIBATCH_SIZE)
    learner = adam(parameters, lr, momentum, unit_gain, variance_momentum, epsilon=epsilon, adamax=adamax, **shared)
    if size is not None:
        learner.minibatch_size = size
    return learner


def adam_sgd(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: Any = True,
    variance_momentum: Any = None,
    low_memory: bool = True,
    *options: Any,
    **named_options: Any,
) -> Learner:
    """The older spelling of `fsadagrad` and `adam`.

    Args:
        parameters: As for `adam`.
        lr: As for `adam`.
        momentum: As for `adam`.
        unit_gain: As for `adam`.
        variance_momentum: As for `adam`.
        low_memory: True gives `fsadagrad`, and False `adam`.
        *options: That learner's further arguments.
        **named_options: The same, by name.
    """
    learner: Any = fsadagrad if low_memory else adam
    warn_older(f"adam_sgd(low_memory={bool(low_memory)})", f"cntk.{learner.__name__}")
    variance_momentum = _VARIANCE_MOMENTUM if variance_momentum is None else variance_momentum
    return learner(parameters, lr, momentum, unit_gain, variance_momentum, *options, **named_options)

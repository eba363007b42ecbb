"""The functions that make the built-in learners."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from cntk._base.deprecation import warn_older
from cntk._graph.variables import Parameter
from cntk.learners._builtin import Learner
from cntk.learners._learner import UpdateOptions
from cntk.learners._rules import AdaDelta, AdaGrad, Adam, FSAdaGrad, Momentum, Nesterov, RMSProp, Rule
from cntk.learners._schedules import (
    Schedule,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
    rate_and_size,
    schedule_for_learner,
)

_VARIANCE_MOMENTUM = momentum_as_time_constant_schedule(720000)
_UNIT_RATE = learning_parameter_schedule_per_sample(1)
_settings = {"unit_gain": True}


def default_unit_gain_value() -> bool:
    """What `set_default_unit_gain_value` has set, at first True. Pass it on as a learner's `unit_gain`."""
    return _settings["unit_gain"]


def set_default_unit_gain_value(value: bool) -> None:
    """Set what `default_unit_gain_value` returns.

    As in CNTK 2.7, this has no effect on a learner that is not given `unit_gain`: it still uses unit gain.

    Args:
        value: The new value.
    """
    _settings["unit_gain"] = bool(value)


class _Common:
    """The arguments that all learners take, read from a function's arguments by name."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._parameters, self._epoch_size = given["parameters"], given["epoch_size"]
        lr = copy.copy(_UNIT_RATE) if given["lr"] is _UNIT_RATE else given["lr"]
        self._lr, self._size = rate_and_size(given["use_mean_gradient"], given["minibatch_size"], lr, self._epoch_size)
        self._options = UpdateOptions(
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
    """Stochastic gradient descent, `w -= r * g`.

    The loss is summed over a minibatch of `n` samples, and so is its gradient. In every learner, the gradient `g` and
    the rate `r` that the formula gets are these:

    | Given | `g` | `r` |
    |---|---|---|
    | No `minibatch_size` | the sum | `lr / n` |
    | `minibatch_size=k`, here or in the schedule | the sum | `lr / k` |
    | `minibatch_size=IGNORE` here | the mean | `lr` |
    | `IGNORE` here, and `k` in the schedule | the mean | `lr * n / k` |

    So by default `lr` is a rate per minibatch, as in other toolkits, and with `k = 1` a rate per sample. For `sgd` the
    first and third rows come to the same. They differ for learners that divide the gradient by its size, such as
    `adam`.

    A step first clips the gradient, adds the L2 term and applies the formula. Then it adds the noise, and shrinks for
    L1.

    Args:
        parameters: The parameters to learn, such as `model.parameters`. Their shapes must be known.
        lr: The learning rate: a number, a list as `learning_parameter_schedule` takes it, or a schedule. At a rate of 0
            nothing is learnt, which ends a training session.
        l1_regularization_weight: The L1 penalty per sample. After the step each weight moves towards 0, and not beyond,
            by `r * n` times this, or by `r` times this where `g` is the mean.
        l2_regularization_weight: The L2 penalty per sample. The mean gradient gains `w` times this, and the summed one
            `n` times as much.
        gaussian_noise_injection_std_dev: The standard deviation of normal noise that is added to each weight after the
            step, whatever the rate and `n`. It may be a schedule, or a list with an item for each sweep.
        gradient_clipping_threshold_per_sample: The limit on the mean gradient. That on the summed one is `n` times
            this.
        gradient_clipping_with_truncation: True cuts each element to the limit. False scales down a parameter's gradient
            if its L2 norm is above the limit, each parameter on its own.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`, which counts only if no `minibatch_size` is
            given. True also makes a rate schedule per sample count as one per minibatch.
        minibatch_size: The number of samples that the rate and any momentum are meant for, unless their schedule has
            its own. `IGNORE` makes the learner use the mean gradient.
        epoch_size: The number of samples that each item lasts for, where the rate or a momentum is a list. By default
            an item lasts for a sweep over the data. It has no effect on a number or a schedule.

    Examples:
        >>> w = C.parameter(1, init=1)
        >>> learner = C.sgd([w], lr=0.5)
        >>> learner.update({w: np.array([4])}, training_sample_count=8)
        True
        >>> w.value.tolist()
        [0.75]
    """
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
    """Gradient descent with momentum: `v = m * v + gain * r * g`, then `w -= v`.

    `sgd` explains `g`, `r` and the arguments that all learners share. With unit gain, a rate here has the effect of `1
    - m` times that rate in PyTorch's SGD.

    A sparse gradient, such as an embedding's, moves only the rows in it, and `r` then multiplies the whole of `v`.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. `sgd` says how it gives `r`.
        momentum: The share `m` of the velocity that a minibatch keeps: a number, a list or a schedule. If it or the
            learner has a `minibatch_size` of `k`, then `m = momentum ** (n / k)` for `n` samples.
        unit_gain: Whether `gain` is `1 - m`, so that the momentum smooths the steps without enlarging them. Else it is
            1.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.

    Examples:
        >>> w = C.parameter(1, init=1)
        >>> learner = C.momentum_sgd([w], lr=1, momentum=0.75)
        >>> for _ in range(2):
        ...     _ = learner.update({w: np.array([1])}, 1)
        ...     print(w.value)
        [0.75]
        [0.3125]
    """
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
    """Nesterov's momentum, which looks a step ahead: `v = m * v + gain * r * g`, then `w -= m * v + gain * r * g`.

    `sgd` explains `g`, `r` and the arguments that all learners share.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. `sgd` says how it gives `r`.
        momentum: A number, a list or a schedule. It gives `m` as in `momentum_sgd`.
        unit_gain: Whether `gain` is `1 - m`, or else 1.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.
    """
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
    """Adam, which divides the running mean of the gradient by its running size.

    In step `t`, counted from 1:

    ```
    v = m * v + gain * g
    s = b * s + (1 - b) * g**2
    w -= r * sqrt(1 - b**t) / (1 - m**t) * v / (sqrt(s) + epsilon)
    ```

    `sgd` explains `g`, `r` and the arguments that all learners share. The size of `g` cancels out, so by default a step
    is about `lr / n` for a minibatch of `n` samples. **Give `minibatch_size=IGNORE` for the Adam of other toolkits,**
    whose step is about `lr`.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. `sgd` says how it gives `r`.
        momentum: A number, a list or a schedule. It gives `m` as in `momentum_sgd`.
        unit_gain: Whether `gain` is `1 - m`, or else 1.
        variance_momentum: Gives `b` as `momentum` gives `m`. The default is a time constant of 720,000 samples, where
            other toolkits have 0.999 per minibatch.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        epsilon: Keeps the divisor above 0.
        adamax: Whether to use the variant `s = max(b * s, abs(g))`, `w -= r / (1 - m**t) * v / (s + epsilon)`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.

    Examples:
        >>> w = C.parameter(1, init=1)
        >>> learner = C.adam([w], lr=0.25, momentum=0.9, variance_momentum=0.999, minibatch_size=C.IGNORE)
        >>> _ = learner.update({w: np.array([300])}, 32)
        >>> round(w.value.item(), 3)
        0.75
    """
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
    """CNTK's forerunner of Adam: momentum on gradients that are divided by their running size per sample.

    For a minibatch of `n` samples:

    ```
    s = b * s + (1 - b) * g**2
    c = b * c + (1 - b) * n
    v = m * v + gain * g * min(sqrt(c / s), 10)
    w -= r * v
    ```

    `sgd` explains `g`, `r` and the arguments that all learners share.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. `sgd` says how it gives `r`.
        momentum: A number, a list or a schedule. It gives `m` as in `momentum_sgd`.
        unit_gain: Whether `gain` is `1 - m`, or else 1.
        variance_momentum: Gives `b` as `momentum` gives `m`. The default is a time constant of 720,000 samples.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.
    """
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
    """AdaGrad: `s += g**2` and `f = 1 / sqrt(s + 1e-16)`, then `w -= r * f * g`.

    `sgd` explains `g`, `r` and the arguments that all learners share.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. `sgd` says how it gives `r`.
        need_ave_multiplier: Whether `f` is divided by its mean over the parameter, or over the rows of a sparse
            gradient. Then the steps do not shrink over time, and only their shares differ. False gives the usual
            AdaGrad.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.
    """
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
    """AdaDelta, which scales a gradient by the running size of the steps over that of the gradients.

    ```
    s = rho * s + (1 - rho) * g**2
    d = g * sqrt((u + epsilon) / (s + epsilon))
    u = rho * u + (1 - rho) * d**2
    w -= r * d
    ```

    `sgd` explains `g`, `r` and the arguments that all learners share.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. The default is 1 per sample, which gives `r = 1` on the
            summed gradient; a bare 1 is per minibatch.
        rho: The share of the running averages that a minibatch keeps, whatever its size.
        epsilon: Keeps the divisor above 0, and sets the size of the first steps.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.
    """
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
    """RMSProp, with a factor `a` for each element that grows while its gradient keeps its sign.

    ```
    s = gamma * s + (1 - gamma) * g**2
    f = a / sqrt(s + 1e-6)
    w -= r * f * g
    ```

    `s` starts at the first gradient's square. `a` starts at 0.02, and changes before each step. `sgd` explains `g`, `r`
    and the arguments that all learners share.

    Args:
        parameters: The parameters to learn, such as `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. `sgd` says how it gives `r`.
        gamma: The share of `s` that a minibatch keeps, between 0 and 1.
        inc: Multiplies `a` if the gradient has the sign that it had last time. It must be above 1.
        dec: Multiplies `a` otherwise, and in the first step. It must be between 0 and 1.
        max: The largest value that `a` grows to.
        min: The smallest value that `a` shrinks to. It must be above 0.
        need_ave_multiplier: Whether `f` is divided by its mean over the parameter.
        l1_regularization_weight: The L1 penalty per sample, which shrinks the weights after the step.
        l2_regularization_weight: The L2 penalty per sample, which is added to the gradient.
        gaussian_noise_injection_std_dev: The standard deviation of noise added to the weights after the step.
        gradient_clipping_threshold_per_sample: The limit on the gradient, divided by the minibatch's samples.
        gradient_clipping_with_truncation: Whether the limit is on each element, or else on each parameter's norm.
        use_mean_gradient: The older spelling of `minibatch_size=IGNORE`.
        minibatch_size: The size that the schedules are meant for, or `IGNORE` for the mean gradient.
        epoch_size: The samples that each item of a list lasts for. By default, a sweep.
    """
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

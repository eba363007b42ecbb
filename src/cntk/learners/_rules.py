"""The update rules, as formulas for one element that become native code or run on tensors (`_native.updates`).

The order and the units of the state beside each weight are those of CNTK's checkpoints. Operators such as `*=` write
to tensors, so a formula never uses them on the gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.shapes import DType
from cntk._values.transfers import upload
from cntk.learners._schedules import Schedule

if TYPE_CHECKING:
    from cntk._native.updates import Formulas, Sweep

Decay = Callable[[Schedule], float]
"""Gives the momentum that a schedule means for the minibatch at hand."""


def like(array: np.ndarray, other: Any) -> Any:
    """An array in the type, and on the device, of another array or tensor."""
    if isinstance(other, np.ndarray):
        return array.astype(other.dtype, copy=False)
    return upload(np.asarray(array), other.device).to(other.dtype)


def _descend(x: Any, rate: float) -> None:
    x.weight -= x.gradient * rate


def _blend(x: Any, slot: int, value: Any, keep: float, gain: Any) -> Any:
    x.state[slot] *= keep
    x.state[slot] += value * gain
    return x.state[slot]


def _blend_squares(x: Any, slot: int, value: Any, keep: float) -> Any:
    return _blend(x, slot, value * (1 - keep), keep, value)


class Rule:
    """Plain gradient descent, and the base of the other rules."""

    slots = 0
    """How many arrays of state each weight has."""
    half_slots = 1
    """How many there are for a float16 weight, of which the last is the weight in float32."""
    has_scratch = False
    """Whether a checkpoint that CNTK wrote on a GPU has one more slot, which holds nothing."""
    is_linear = True
    """Whether scaling a dense gradient is the same as scaling the rate."""
    takes_rows = True
    """Whether a sparse gradient updates only the rows in it."""
    count: float | None = None
    """The count of steps or samples, for a rule that keeps one."""

    def advance(self, decay: Decay, samples: int) -> None:
        """Get ready for a minibatch."""

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """What is done to weights of this type, whole or by rows."""
        return [((_descend,), (rate,))]

    def before_rows(self, key: int, state: Any, rows: Any) -> None:
        """Get some distinct rows of the weight numbered `key` ready. The first axis of `state` runs over the slots."""

    def switch(self, key: int, state: Any, to_rows: bool, rate: float) -> None:
        """Convert the state of a weight whose gradient was dense last time and is sparse now, or the reverse."""

    def catch_up(self, key: int, state: Any) -> None:
        """Do the work on the state that updates by rows have put off."""


@dataclass(eq=False)
class _WithMomentum(Rule):
    schedule: Schedule
    unit_gain: bool

    slots, half_slots = 1, 3

    def advance(self, decay: Decay, samples: int) -> None:
        self._keep = decay(self.schedule)
        # A formula works out the gain, as close to 1 the momentum's rounding to float32 shows in `1 - momentum`.
        self._momentum = self._keep, self._keep if self.unit_gain else 0.0


def _smooth(x: Any, keep: float, loss: float) -> None:
    x.gradient = _blend(x, -1, x.gradient, keep, 1 - loss)


def _momentum(x: Any, keep: float, loss: float, rate: float) -> None:
    x.weight -= _blend(x, 0, x.gradient, keep, (1 - loss) * rate)


class Momentum(_WithMomentum):
    """`v = momentum * v + gain * rate * g`, then `w -= v`.

    From a sparse gradient only the rows in it move, and the rate is applied to `v` and not to `g`.
    """

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """Rows that are absent keep their velocity and stay where they are."""
        if by_rows and not self._keep:
            return super().sweeps(rate, dtype, by_rows)
        return [((_smooth, _descend) if by_rows else (_momentum,), (*self._momentum, rate))]

    def switch(self, key: int, state: Any, to_rows: bool, rate: float) -> None:
        """Take the rate out of the velocity, or put it in."""
        state[0] *= 1 / rate if to_rows else rate


def _nesterov(x: Any, keep: float, loss: float, rate: float) -> None:
    gain = (1 - loss) * rate
    x.weight -= _blend(x, 0, x.gradient, keep, gain) * keep
    x.weight -= x.gradient * gain


class Nesterov(_WithMomentum):
    """`v` as for momentum, then `w -= momentum * v + gain * rate * g`."""

    takes_rows = False

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """Step along the velocity that the same gradient would give next time."""
        return [((_nesterov,), (*self._momentum, rate))]


@dataclass(eq=False)
class _WithVariance(_WithMomentum):
    variance_schedule: Schedule

    slots, half_slots = 2, 4
    is_linear = takes_rows = False
    count: float = field(default=0.0, init=False)

    def advance(self, decay: Decay, samples: int) -> None:
        super().advance(decay, samples)
        self._keep_squares = decay(self.variance_schedule)


def _adam(x: Any, keep: float, loss: float, keep_squares: float, epsilon: float) -> None:
    size = _blend_squares(x, 0, x.gradient, keep_squares).apply("sqrt")
    x.gradient = _blend(x, 1, x.gradient, keep, 1 - loss) / (size + epsilon)


def _adamax(x: Any, keep: float, loss: float, keep_largest: float, epsilon: float) -> None:
    x.state[0] = (x.state[0] * keep_largest).apply("maximum", x.gradient.apply("fabs"))
    x.gradient = _blend(x, 1, x.gradient, keep, 1 - loss) / (x.state[0] + epsilon)


@dataclass(eq=False)
class Adam(_WithVariance):
    """Averages `m` of `g` and `v` of `g * g`, then `w -= rate * correction * m / (sqrt(v) + epsilon)`.

    Adamax has a decaying maximum of `|g|` in place of `sqrt(v)`.
    """

    epsilon: float
    adamax: bool

    def advance(self, decay: Decay, samples: int) -> None:
        """Work out the correction for averages that started at zero."""
        super().advance(decay, samples)
        if self._keep >= 1 or (self._keep_squares > 1 and not self.adamax):
            raise ValueError(f"Adam needs momentums below 1, got {self._keep} and {self._keep_squares}.")
        self.count += 1
        deviation = 1.0 if self.adamax else math.sqrt(1 - self._keep_squares**self.count)
        self._correction = deviation / (1 - self._keep**self.count)

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """The correction goes into the rate."""
        numbers = *self._momentum, self._keep_squares, self.epsilon, rate * self._correction
        return [((_adamax if self.adamax else _adam, _descend), numbers)]


def _fsadagrad(x: Any, keep_squares: float, size: float, largest: float) -> None:
    squares = _blend_squares(x, 0, x.gradient, keep_squares)
    x.gradient = x.gradient * squares.equals(0).pick(1, (size / squares.apply("sqrt")).apply("minimum", largest))


class FSAdaGrad(_WithVariance):
    """Momentum on gradients divided by their running size per sample, which enlarges none more than tenfold."""

    def advance(self, decay: Decay, samples: int) -> None:
        """Average the minibatch size in the same way as the squares."""
        super().advance(decay, samples)
        self.count += (1 - self._keep_squares) * (samples - self.count)

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """Normalize, then average."""
        numbers = self._keep_squares, math.sqrt(self.count), 10.0
        if self._keep > 0:
            return [((_fsadagrad, _smooth, _descend), (*numbers, *self._momentum, rate))]
        return [((_fsadagrad, _descend), (*numbers, rate))]


def _descend_by_factors(x: Any, rate: float) -> None:
    x.weight -= x.gradient * x.factors * rate


def _descend_by_shares(x: Any, rate: float) -> None:
    x.weight -= x.gradient * (x.factors / (x.sums[-1] / x.size)) * rate


def _with_factors(formulas: Formulas, numbers: tuple[float, ...], rate: float, normalize: bool) -> list[Sweep]:
    """One formula moves the state on, and one finds each element's factor from it. `normalize` gives those mean 1."""
    if normalize:
        return [(formulas, numbers), ((formulas[1], _descend_by_shares), (rate,))]
    return [((*formulas, _descend_by_factors), (*numbers, rate))]


def _adagrad(x: Any) -> None:
    x.state[0] += x.gradient * x.gradient


def _adagrad_factors(x: Any) -> Any:
    x.factors = 1 / (x.state[0] + 1e-16).apply("sqrt")
    return x.factors


@dataclass(eq=False)
class AdaGrad(Rule):
    """Each element's rate is divided by the root of its summed squared gradients."""

    normalize: bool

    slots, half_slots, has_scratch, is_linear = 1, 2, True, False

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """The mean is taken over each weight, or over the rows that are present."""
        return _with_factors((_adagrad, _adagrad_factors), (), rate, self.normalize)


def _adadelta(x: Any, rho: float, epsilon: float) -> None:
    squares = _blend_squares(x, 0, x.gradient, rho)
    x.gradient = ((x.state[1] + epsilon) / (squares + epsilon)).apply("sqrt") * x.gradient
    _blend_squares(x, 1, x.gradient, rho)


@dataclass(eq=False)
class AdaDelta(Rule):
    """Each element's step is its gradient times the running size of its steps over that of its gradients."""

    rho: float
    epsilon: float
    _clock: int = field(default=0, init=False)
    _fresh_at: dict[int, np.ndarray] = field(default_factory=dict, init=False)
    """For weights updated by rows, the time up to which each row's state has decayed."""

    slots, half_slots, is_linear = 2, 3, False

    def advance(self, decay: Decay, samples: int) -> None:
        """Count the step."""
        self._clock += 1

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """Rows give the result of a dense gradient."""
        return [((_adadelta, _descend), (self.rho, self.epsilon, rate))]

    def before_rows(self, key: int, state: Any, rows: Any) -> None:
        """An absent row only decays, so that waits until the row is next seen."""
        if key not in self._fresh_at:
            self._fresh_at[key] = np.full(state.shape[1], self._clock - 1)
        fresh_at, on_host = self._fresh_at[key], rows if isinstance(rows, np.ndarray) else rows.numpy(force=True)
        self._decay(state, rows, self._clock - 1 - fresh_at[on_host])
        fresh_at[on_host] = self._clock

    @np.errstate(all="ignore")
    def _decay(self, state: Any, rows: Any, missed: np.ndarray) -> None:
        rho = float(np.float32(self.rho)) if state.itemsize == 4 else self.rho
        state[:2, rows] *= like(rho ** missed.reshape(-1, *[1] * (state.ndim - 2)), state)

    def switch(self, key: int, state: Any, to_rows: bool, rate: float) -> None:
        """Decay all rows up to the step before this one."""
        if not to_rows and key in self._fresh_at:
            self._decay(state, slice(None), self._clock - 1 - self._fresh_at.pop(key))

    def catch_up(self, key: int, state: Any) -> None:
        """Decay all rows up to now."""
        if key in self._fresh_at:
            self._decay(state, slice(None), self._clock - self._fresh_at.pop(key))


def _rmsprop(x: Any, keep: float, grow: float, shrink: float, largest: float, smallest: float) -> None:
    _blend_squares(x, 0, x.gradient, keep)
    sign, strides = (x.gradient > 0).pick(1, (x.gradient < 0).pick(-1, 0)), x.state[2]
    grown, shrunk = (strides * grow).apply("minimum", largest), (strides * shrink).apply("maximum", smallest)
    x.state[1:] = sign, (x.state[1] * sign > 0).pick(grown, shrunk)


def _rmsprop_factors(x: Any) -> Any:
    x.factors = x.state[2] / (x.state[0] + 1e-6).apply("sqrt")
    return x.factors


_LARGEST_STRIDE: dict[DType, float] = {
    dtype: float(np.finfo(dtype).max) ** (2 / 3) for dtype in (np.float32, np.float64)
}
"""With no limit of the user's, a stride that grows for long enough would overflow and spoil the whole weight."""


@dataclass(eq=False)
class RMSProp(Rule):
    """Gradients over their running size, times a stride that grows while an element's sign holds and else shrinks."""

    gamma: float
    grow: float
    shrink: float
    largest: float
    smallest: float
    normalize: bool
    count: float = field(default=0.0, init=False)

    slots, half_slots, has_scratch = 3, 4, True
    is_linear = takes_rows = False

    def advance(self, decay: Decay, samples: int) -> None:
        """Count the step."""
        self.count += 1

    def sweeps(self, rate: float, dtype: DType, by_rows: bool) -> list[Sweep]:
        """On a state of zeros, the first gradient stands in for the history, and a stride of 0.02 shrinks."""
        keep, smallest = self.gamma, self.smallest
        if self.count <= 1:
            keep, smallest = 0.0, max(0.02 * self.shrink, smallest)
        numbers = keep, self.grow, self.shrink, min(self.largest, _LARGEST_STRIDE[dtype]), smallest
        return _with_factors((_rmsprop, _rmsprop_factors), numbers, rate, self.normalize)

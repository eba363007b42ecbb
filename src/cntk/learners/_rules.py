"""The update rules. Each works on lists of tensors of one type, and on the state that it keeps beside each weight.

The order and the units of that state are those of CNTK's checkpoints.
"""

from __future__ import annotations

import array
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cntk._base.host import load_torch
from cntk.learners._schedules import Schedule

load_torch()

import torch  # noqa: E402
from torch import Tensor  # noqa: E402

Tensors = list[Tensor]
Decay = Callable[[Schedule], float]
"""Gives the momentum that a schedule means for the minibatch at hand."""

_ONE = torch.ones((), dtype=torch.float32, device="cpu")


class Rule:
    """Plain gradient descent, and the base of the other rules."""

    slots = 0
    """How many tensors of state each weight has."""
    half_slots = 1
    """How many there are for a float16 weight, of which the last is the weight in float32."""
    has_scratch = False
    """Whether a checkpoint that CNTK wrote on a GPU has one more slot, which holds nothing."""
    is_linear = True
    """Whether scaling a dense gradient is the same as scaling the rate."""
    takes_rows = True
    """Whether `rows` can update from a sparse gradient at the cost of the rows in it."""
    count: float | None = None
    """The count of steps or samples, for a rule that keeps one."""

    def advance(self, decay: Decay, samples: int) -> None:
        """Get ready for a minibatch."""

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """Update whole weights from contiguous gradients. `state` has a list for each slot."""
        if weights[0].is_cpu:
            # Dividing by 1 has the product rounded before the sum, so the step is `w - rate * g` to the last bit.
            torch._foreach_addcdiv_(weights, gradients, [_ONE] * len(weights), -rate)
        else:
            torch._foreach_add_(weights, gradients, alpha=-rate)

    def rows(self, key: int, weight: Tensor, rows: Tensor, gradient: Tensor, state: Tensor, rate: float) -> None:
        """Update some rows of the weight numbered `key`. The first axis of `state` runs over the slots."""
        _descend(weight, rows, gradient, rate)

    def switch(self, key: int, state: Tensor, to_rows: bool, rate: float) -> None:
        """Convert the state of a weight whose gradient was dense last time and is sparse now, or the reverse."""

    def catch_up(self, key: int, state: Tensor) -> None:
        """Do the work on the state that `rows` has put off."""


def _descend(weight: Tensor, rows: Tensor, steps: Tensor, rate: float) -> None:
    """The rows are distinct, and `index_add_` would make a call for each."""
    weight.index_copy_(0, rows, weight.index_select(0, rows).add_(steps, alpha=-rate))


def _rounded(value: float, like: Tensor) -> float:
    """A momentum in the precision of the weights. Close to 1, that rounding shows in `1 - value`."""
    return array.array("f", [value])[0] if like.dtype is torch.float32 else value


def _blend(averages: Tensors, values: Tensors, keep: float, gain: float) -> None:
    torch._foreach_mul_(averages, keep)
    torch._foreach_add_(averages, values, alpha=gain)


def _blend_squares(averages: Tensors, values: Tensors, keep: float) -> None:
    torch._foreach_mul_(averages, keep)
    torch._foreach_addcmul_(averages, values, values, 1 - keep)


@dataclass(eq=False)
class _WithMomentum(Rule):
    schedule: Schedule
    unit_gain: bool

    slots, half_slots = 1, 3

    def advance(self, decay: Decay, samples: int) -> None:
        self._momentum = decay(self.schedule)

    def _keep_and_gain(self, like: Tensor) -> tuple[float, float]:
        keep = _rounded(self._momentum, like)
        return keep, 1 - keep if self.unit_gain else 1.0


class Momentum(_WithMomentum):
    """`v = momentum * v + gain * rate * g`, then `w -= v`.

    From a sparse gradient only the rows in it move, and the rate is applied to `v` and not to `g`.
    """

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """One pass over the memory where the fused kernel fits."""
        first = weights[0]
        keep, gain = self._keep_and_gain(first)
        gain *= rate
        # The kernel takes the gain as 1 - dampening, which on a CPU it works out in double precision.
        if keep and gain > 1e-8 and first.is_cpu and first.dtype is torch.float32:
            torch._fused_sgd_(
                weights,
                gradients,
                state[0],
                weight_decay=0.0,
                momentum=keep,
                lr=1.0,
                dampening=1 - gain,
                nesterov=False,
                maximize=False,
                is_first_step=False,
            )
        else:
            _blend(state[0], gradients, keep, gain)
            torch._foreach_sub_(weights, state[0])

    def rows(self, key: int, weight: Tensor, rows: Tensor, gradient: Tensor, state: Tensor, rate: float) -> None:
        """Rows that are absent keep their velocity and stay where they are."""
        keep, gain = self._keep_and_gain(weight)
        if keep:
            gradient = state[0].index_select(0, rows).mul_(keep).add_(gradient, alpha=gain)
            state[0].index_copy_(0, rows, gradient)
        _descend(weight, rows, gradient, rate)

    def switch(self, key: int, state: Tensor, to_rows: bool, rate: float) -> None:
        """Take the rate out of the velocity, or put it in."""
        state[0].mul_(1 / rate if to_rows else rate)


class Nesterov(_WithMomentum):
    """`v` as for momentum, then `w -= momentum * v + gain * rate * g`."""

    takes_rows = False

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """Step along the velocity that the same gradient would give next time."""
        keep, gain = self._keep_and_gain(weights[0])
        _blend(state[0], gradients, keep, gain * rate)
        torch._foreach_add_(weights, state[0], alpha=-keep)
        torch._foreach_add_(weights, gradients, alpha=-gain * rate)


@dataclass(eq=False)
class _WithVariance(_WithMomentum):
    variance_schedule: Schedule

    slots, half_slots = 2, 4
    is_linear = takes_rows = False
    count: float = field(default=0.0, init=False)

    def advance(self, decay: Decay, samples: int) -> None:
        self._momentum, self._variance_momentum = decay(self.schedule), decay(self.variance_schedule)


@dataclass(eq=False)
class Adam(_WithVariance):
    """Averages `m` of `g` and `v` of `g * g`, then `w -= rate * correction * m / (sqrt(v) + epsilon)`.

    Adamax has a decaying maximum of `|g|` in place of `sqrt(v)`.
    """

    epsilon: float
    adamax: bool
    _endless: dict[torch.device, Tensor] = field(default_factory=dict, init=False)

    def advance(self, decay: Decay, samples: int) -> None:
        """Work out the correction for averages that started at zero."""
        super().advance(decay, samples)
        if self._momentum >= 1 or (self._variance_momentum > 1 and not self.adamax):
            raise ValueError(f"Adam needs momentums below 1, got {self._momentum} and {self._variance_momentum}.")
        self.count += 1
        deviation = 1.0 if self.adamax else math.sqrt(1 - self._variance_momentum**self.count)
        self._correction = deviation / (1 - self._momentum**self.count)

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """One pass over the memory where the fused kernel fits."""
        first, squares, means = weights[0], state[0], state[1]
        (keep, gain), keep_squares = self._keep_and_gain(first), _rounded(self._variance_momentum, first)
        if self.unit_gain and not self.adamax and keep < 1 and keep_squares < 1:
            # The kernel's own correction treats epsilon differently. After endless steps it is 1, and ours counts.
            steps = self._endless.get(first.device)
            if steps is None:
                steps = self._endless[first.device] = torch.full((), 1e30, dtype=torch.float32, device=first.device)
            torch._fused_adam_(
                weights,
                gradients,
                means,
                squares,
                [],
                [steps] * len(weights),
                lr=rate * self._correction,
                beta1=keep,
                beta2=keep_squares,
                weight_decay=0.0,
                eps=self.epsilon,
                amsgrad=False,
                maximize=False,
            )
            return
        _blend(means, gradients, keep, gain)
        if self.adamax:
            torch._foreach_mul_(squares, keep_squares)
            torch._foreach_maximum_(squares, torch._foreach_abs(gradients))
            sizes = torch._foreach_add(squares, self.epsilon)
        else:
            _blend_squares(squares, gradients, keep_squares)
            sizes = torch._foreach_sqrt(squares)
            torch._foreach_add_(sizes, self.epsilon)
        torch._foreach_addcdiv_(weights, means, sizes, -rate * self._correction)


class FSAdaGrad(_WithVariance):
    """Momentum on gradients divided by their running size per sample, which enlarges none more than tenfold."""

    def advance(self, decay: Decay, samples: int) -> None:
        """Average the minibatch size in the same way as the squares."""
        super().advance(decay, samples)
        self.count += (1 - self._variance_momentum) * (samples - self.count)

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """Normalize, then average."""
        keep, gain = self._keep_and_gain(weights[0])
        _blend_squares(state[0], gradients, _rounded(self._variance_momentum, weights[0]))
        size = math.sqrt(self.count)
        scaled = [
            torch.where(squares == 0, 1, squares.rsqrt().mul_(size).clamp_(max=10)).mul_(gradient)
            for squares, gradient in zip(state[0], gradients, strict=True)
        ]
        if keep > 0:
            _blend(state[1], scaled, keep, gain)
            scaled = state[1]
        torch._foreach_add_(weights, scaled, alpha=-rate)


@dataclass(eq=False)
class AdaGrad(Rule):
    """Each element's rate is divided by the root of its summed squared gradients; `normalize` gives them mean 1."""

    normalize: bool

    slots, half_slots, has_scratch, is_linear = 1, 2, True, False

    def _factors(self, squares: Tensor, gradient: Tensor) -> Tensor:
        factors = squares.addcmul_(gradient, gradient).add(1e-16).rsqrt_()
        return factors.div_(factors.mean()) if self.normalize else factors

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """The mean is taken over each weight."""
        torch._foreach_addcmul_(weights, gradients, list(map(self._factors, state[0], gradients)), -rate)

    def rows(self, key: int, weight: Tensor, rows: Tensor, gradient: Tensor, state: Tensor, rate: float) -> None:
        """The mean is taken over the rows that are present."""
        squares = state[0].index_select(0, rows)
        _descend(weight, rows, self._factors(squares, gradient).mul_(gradient), rate)
        state[0].index_copy_(0, rows, squares)


@dataclass(eq=False)
class AdaDelta(Rule):
    """Each element's step is its gradient times the running size of its steps over that of its gradients."""

    rho: float
    epsilon: float
    _clock: int = field(default=0, init=False)
    _fresh_at: dict[int, Tensor] = field(default_factory=dict, init=False)
    """For weights updated by rows, the time up to which each row's state has decayed."""

    slots, half_slots, is_linear = 2, 3, False

    def advance(self, decay: Decay, samples: int) -> None:
        """Count the step."""
        self._clock += 1

    def _steps(self, gradients: Tensors, squares: Tensors, step_squares: Tensors) -> Tensors:
        rho = _rounded(self.rho, gradients[0])
        _blend_squares(squares, gradients, rho)
        steps = list(torch._foreach_add(step_squares, self.epsilon))
        torch._foreach_div_(steps, torch._foreach_add(squares, self.epsilon))
        torch._foreach_sqrt_(steps)
        torch._foreach_mul_(steps, gradients)
        _blend_squares(step_squares, steps, rho)
        return steps

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """Update every element."""
        torch._foreach_add_(weights, self._steps(gradients, state[0], state[1]), alpha=-rate)

    def rows(self, key: int, weight: Tensor, rows: Tensor, gradient: Tensor, state: Tensor, rate: float) -> None:
        """An absent row only decays, so that waits until the row is next seen. The result is that of `dense`."""
        before = self._clock - 1
        if key not in self._fresh_at:
            self._fresh_at[key] = rows.new_full(weight.shape[:1], before)
        fresh_at = self._fresh_at[key] = self._fresh_at[key].to(rows.device)
        part = state[:2].index_select(1, rows)
        self._decay(part, before - fresh_at[rows])
        fresh_at[rows] = self._clock
        _descend(weight, rows, self._steps([gradient], [part[0]], [part[1]])[0], rate)
        state[:2].index_copy_(1, rows, part)

    def _decay(self, state: Tensor, missed: Tensor) -> None:
        factors = torch.pow(_rounded(self.rho, state), missed.to(state))
        state.mul_(factors.view(-1, *[1] * (state.ndim - 2)))

    def switch(self, key: int, state: Tensor, to_rows: bool, rate: float) -> None:
        """Decay all rows up to the step before this one."""
        if not to_rows and key in self._fresh_at:
            self._decay(state[:2], self._clock - 1 - self._fresh_at.pop(key))

    def catch_up(self, key: int, state: Tensor) -> None:
        """Decay all rows up to now."""
        if key in self._fresh_at:
            self._decay(state[:2], self._clock - self._fresh_at.pop(key))


@dataclass(eq=False)
class RMSProp(Rule):
    """Gradients over their running size, times a factor that grows while an element's sign holds and else shrinks."""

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

    def dense(self, weights: Tensors, gradients: Tensors, state: Sequence[Tensors], rate: float) -> None:
        """The first gradient stands in for the history that there is not yet."""
        gamma = _rounded(self.gamma, weights[0])
        # With no limit of the user's, a factor that grows for long enough would overflow and spoil the whole weight.
        largest = min(self.largest, torch.finfo(weights[0].dtype).max ** (2 / 3))
        # An op on a small tensor takes twice as long with a Python number, which it first has to wrap and convert.
        numbers = [gamma, self.grow, self.shrink, 1e-6, 0]
        keep, grow, shrink, epsilon, zero = torch.tensor(numbers, dtype=weights[0].dtype, device="cpu").unbind()
        for weight, gradient, squares, signs, strides in zip(weights, gradients, *state[:3], strict=True):
            if self.count <= 1:
                torch.square(gradient, out=squares)
                signs.zero_()
                strides.fill_(0.02)
            squares.mul_(keep).addcmul_(gradient, gradient, value=1 - gamma)
            sign = gradient.sign()
            grown, shrunk = (strides * grow).clamp_(max=largest), strides * shrink
            torch.where(signs.mul_(sign) > zero, grown, shrunk.clamp_(min=self.smallest), out=strides)
            signs.copy_(sign)
            factors = squares.add(epsilon).rsqrt_().mul_(strides)
            if self.normalize:
                weight.addcmul_(gradient, factors.div_(factors.sum()), value=-rate * factors.numel())
            else:
                weight.addcmul_(gradient, factors, value=-rate)

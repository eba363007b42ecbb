"""Applying a rule to a learner's parameters: clipping and L2 before it, noise and L1 after it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cntk._base.host import in_plain_modes
from cntk._base.shapes import DType
from cntk._graph.initializers import initial_value
from cntk._graph.variables import Parameter
from cntk._native.statements import Unsupported
from cntk._native.updates import Formulas, NativeWeights, Sweep, add_rows, routine
from cntk._runtime.paths import current_path
from cntk._values.arrays import NDArrayView
from cntk._values.devices import CPU, DeviceDescriptor
from cntk._values.gradients import Gradient, Rows, as_tensor
from cntk.initializer import normal
from cntk.learners._learner import Gradients, UpdateOptions
from cntk.learners._rules import Rule, like


def _scale(x: Any, factor: float) -> None:
    x.gradient = x.gradient * factor


def _truncate(x: Any, limit: float) -> None:
    x.gradient = x.gradient.apply("maximum", -limit).apply("minimum", limit)


def _square(x: Any) -> Any:
    return x.gradient * x.gradient


def _shorten(x: Any, limit: float) -> None:
    norm = x.sums[0].apply("sqrt")
    x.gradient = x.gradient * (norm > limit).pick(limit / norm, 1)


def _add_weight(x: Any, share: float) -> None:
    x.gradient = x.gradient + x.weight * share


def _shrink(x: Any, amount: float) -> None:
    x.weight -= x.weight.apply("maximum", -amount).apply("minimum", amount)


@dataclass(eq=False)
class _Member:
    """A parameter and the rule's state for it: as arrays for native code, or else as tensors.

    A float16 parameter learns on a float32 copy in the state.
    """

    key: int
    view: NDArrayView
    storage: NDArrayView
    by_rows: bool = False
    copied_at: int = -1
    """The version of a float16 parameter that its copy agrees with."""

    def bind(self, device: DeviceDescriptor, compiles: bool) -> None:
        self._device = device
        self._spread: tuple[Any, Any] | None = None
        self.is_native = compiles and device == CPU and self.view.dtype is np.float32 and self.view.array().flags.carray
        self.value: Any = self.view.array() if self.is_native else self.view.tensor(device)
        self.state: Any = self.storage.array() if self.is_native else self.storage.tensor(device)
        self.weight: Any = self.state[-1] if self.view.dtype is np.float16 else self.value

    def refresh_copy(self) -> None:
        """Take over those elements of a float16 parameter that someone else has changed."""
        if self.copied_at != self.view.version:
            self.weight.copy_(self.weight.where(self.weight.half() == self.value, self.value))

    def take(self, gradient: Gradient) -> tuple[Any, Any]:
        """The rows that a gradient has, or None for all, and its values, of the same kind as the weight."""
        if gradient is None:
            shape = (0, *self.view.shape[1:]) if self.by_rows else self.view.shape
            zeros = np.zeros(shape, self.storage.dtype)
            gradient = Rows(self.view.shape, np.zeros(0, int), zeros) if self.by_rows else zeros
        if not self.is_native:
            tensor = as_tensor(gradient, self._device).to(self.weight.dtype)
            if tensor.is_sparse:
                tensor = tensor.coalesce()
                return tensor.indices()[0], tensor.values()
            return None, tensor.contiguous().view(self.view.shape)
        if isinstance(gradient, Rows):
            return gradient.rows, gradient.values
        if isinstance(gradient, np.ndarray):
            return None, gradient
        if gradient.is_sparse:
            return gradient._indices()[0].numpy(), gradient._values().numpy()
        return None, gradient.contiguous().numpy()

    def distinct(self, rows: Any, values: Any) -> tuple[Any, Any]:
        """Such rows, with the values of repeated ones added up."""
        if not self.is_native or (rows[1:] > rows[:-1]).all():
            return rows, values
        rows, places = np.unique(rows, return_inverse=True)
        sums = np.zeros((len(rows), *self.view.shape[1:]), np.float32)
        add_rows(sums, places, values)
        return rows, sums

    def to_dense(self, rows: Any, values: Any) -> Any:
        """Such rows made dense, in memory that is used again so that only the rows need clearing."""
        whole, stale = self._spread or (like(np.zeros(self.view.shape, self.storage.dtype), self.weight), rows)
        self._spread = whole, rows + 0
        if not self.is_native:
            return whole.index_fill_(0, stale, 0).index_copy_(0, rows, values)
        whole[stale] = 0
        if not (rows[1:] > rows[:-1]).all():
            add_rows(whole, rows, values)
        else:
            whole[rows] = values
        return whole


class _Group(NamedTuple):
    """Members that are updated together."""

    members: list[_Member]
    dtype: DType
    weights: Any


class Updater:
    """Holds a rule's state, and updates the parameters in place."""

    def __init__(self, parameters: Sequence[Parameter], rule: Rule, options: UpdateOptions) -> None:
        self._rule, self._options = rule, options
        self._members = []
        for key, parameter in enumerate(parameters):
            view = parameter.get_value()
            slots = rule.half_slots if view.dtype is np.float16 else rule.slots
            state = np.zeros((slots, *view.shape), np.promote_types(view.dtype, np.float32))
            self._members.append(_Member(key, view, NDArrayView.wrap(state)))
        self._views = [member.view for member in self._members]
        self._halves = [member for member in self._members if member.view.dtype is np.float16]
        self._adjusts = options.l2 > 0 or options.threshold != math.inf
        self._takes_rows = rule.takes_rows and not options.l2 > 0
        self._bound_for: tuple[int, DeviceDescriptor] | None = None
        self._can_compile, self._has_run = True, False

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not write to the addresses of the original's weights."""
        return {**vars(self), "_bound_for": None, "_groups": []}

    def _bind(self, device: DeviceDescriptor, first_sweeps: Sequence[Sweep] = ()) -> None:
        compiles = self._can_compile and current_path() in ("auto", "native")
        kinds: dict[tuple[bool, DType], list[_Member]] = {}
        for member in self._members:
            member.bind(device, compiles)
            kinds.setdefault((member.is_native, member.storage.dtype), []).append(member)
        self._groups = []
        for (is_native, dtype), members in kinds.items():
            arguments = [each.weight for each in members], [each.state for each in members], self._rule.slots
            if is_native:
                try:
                    for turn, (formulas, _) in enumerate(first_sweeps):
                        routine(formulas, self._rule.slots, turn)
                except Unsupported:
                    self._can_compile = False
                    return self._bind(device)
                self._groups.append(_Group(members, dtype, NativeWeights(*arguments)))
            else:
                from cntk.learners._tensors import TensorWeights

                self._groups.append(_Group(members, dtype, TensorWeights(*arguments)))

    def update(self, gradients: Gradients, rate: float, samples: int, mean: bool, device: DeviceDescriptor) -> None:
        """One step. `rate` multiplies the summed gradient of the `samples`, or with `mean` their mean gradient."""
        if self._bound_for != (NDArrayView.moves, device):
            self._bind(device, self._sweeps(rate, samples, mean, np.float32, False))
            self._bound_for = NDArrayView.moves, device
        for member in self._halves:
            member.refresh_copy()
        for members, dtype, weights in self._groups:
            whole: list[Any] = []
            for member in members:
                gradient = gradients[member.key]
                if type(gradient) is not np.ndarray or member.by_rows or not member.is_native:
                    rows, gradient = member.take(gradient)
                    by_rows = self._takes_rows and rows is not None
                    if by_rows != member.by_rows and self._has_run:
                        self._rule.switch(member.key, member.state, by_rows, rate)
                    member.by_rows = by_rows
                    if by_rows:
                        rows, gradient = member.distinct(rows, gradient)
                        self._rule.before_rows(member.key, member.state, rows)
                        weights.update_rows(len(whole), rows, gradient, self._sweeps(rate, samples, mean, dtype, True))
                        gradient = None
                    elif rows is not None:
                        gradient = member.to_dense(rows, gradient)
                whole.append(gradient)
            weights.update(whole, self._sweeps(rate, samples, mean, dtype, False))
        self._has_run = True

    def _sweeps(self, rate: float, samples: int, mean: bool, dtype: DType, by_rows: bool) -> list[Sweep]:
        """The rule's sweeps, each of which first adjusts the gradient."""
        rule, options = self._rule, self._options
        if not self._adjusts and (not mean or (rule.is_linear and not by_rows)):
            return rule.sweeps(rate / samples if mean else rate, dtype, by_rows)
        formulas: Formulas = (_scale,) if mean else ()
        numbers: tuple[float, ...] = (1 / samples,) if mean else ()
        counted, before = 1 if mean else samples, list[Sweep]()
        if options.threshold != math.inf:
            before += [] if options.truncate else [((*formulas, _square), numbers)]
            formulas += (_truncate if options.truncate else _shorten,)
            numbers += (options.threshold * counted,)
        if options.l2 > 0:
            formulas, numbers = (*formulas, _add_weight), (*numbers, options.l2 * counted)
        return before + [(formulas + own, numbers + more) for own, more in rule.sweeps(rate, dtype, by_rows)]

    def add_noise(self, deviation: float, first_seed: int) -> None:
        """Add normal noise to each weight, from consecutive seeds."""
        for seed, member in enumerate(self._members, first_seed):
            noise = initial_value(normal(deviation, seed=seed), member.view.shape, member.storage.dtype)
            member.weight += like(noise, member.weight)

    def shrink(self, amount: float) -> None:
        """Move every element towards zero by `amount`, and no further."""
        for members, _, weights in self._groups:
            weights.update([member.weight for member in members], [((_shrink,), (amount,))])

    def publish(self) -> None:
        """End a step: make the new weights the parameters' values."""
        for view in self._views:
            view.version += 1
        # This also counts in `NDArrayView.writes`. Setting a class's attribute is too slow to do for each.
        self._views[0].touch()
        for member in self._halves:
            member.value.copy_(member.weight)
            member.copied_at = member.view.version

    @in_plain_modes
    def state(self) -> list[NDArrayView]:
        """The storage of each parameter's state, brought up to date. Its first axis runs over the slots."""
        if self._bound_for is None or self._bound_for[0] != NDArrayView.moves:
            self._bind(self._bound_for[1] if self._bound_for else self._views[0].device)
        for member in self._members:
            self._rule.catch_up(member.key, member.state)
        for member in self._halves:
            member.refresh_copy()
        return [member.storage for member in self._members]

    def load(self, arrays: Sequence[np.ndarray]) -> None:
        """Replace the state by arrays in the shapes that `state` has."""
        for member, storage, array in zip(self._members, self.state(), arrays, strict=True):
            storage.copy_from(array)
            member.by_rows, member.copied_at = False, -1
        self._has_run = False

"""Applying a rule to a learner's parameters: clipping and L2 before it, noise and L1 after it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cntk._base.host import in_plain_modes
from cntk._graph.initializers import initial_value
from cntk._graph.variables import Parameter
from cntk._values.arrays import NDArrayView
from cntk._values.devices import DeviceDescriptor
from cntk._values.gradients import as_tensor
from cntk.initializer import normal
from cntk.learners._learner import Gradients, UpdateOptions
from cntk.learners._rules import Rule, Tensors


@dataclass(eq=False)
class _Member:
    """A parameter and the rule's state for it. A float16 parameter learns on a float32 copy in the state."""

    key: int
    view: NDArrayView
    storage: NDArrayView
    by_rows: bool = False
    copied_at: int = -1
    """The version of a float16 parameter that its copy agrees with."""
    _dense: tuple[Tensor, Tensor] | None = None

    def bind(self, device: DeviceDescriptor) -> None:
        self.value, self.state = self.view.tensor(device), self.storage.tensor(device)
        self.weight = self.state[-1] if self.value.dtype is torch.float16 else self.value
        self._dense = None

    def refresh_copy(self) -> None:
        """Take over those elements of a float16 parameter that someone else has changed."""
        if self.copied_at != self.view.version:
            torch.where(self.weight.half() == self.value, self.weight, self.value.float(), out=self.weight)

    def to_dense(self, rows: Tensor, values: Tensor) -> Tensor:
        """A sparse gradient made dense, in memory that is used again so that only the rows need clearing."""
        whole, stale = self._dense or (torch.zeros_like(self.weight), rows)
        self._dense = whole, rows
        return whole.index_fill_(0, stale, 0).index_copy_(0, rows, values)


class _TensorLists:
    """Members whose weights have one type, as the lists that a rule takes."""

    def __init__(self, members: Sequence[_Member], slots: int) -> None:
        self.members = members
        self.weights = [member.weight for member in members]
        self.state = [[member.state[slot] for member in members] for slot in range(slots)]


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
        self._device: DeviceDescriptor | None = None
        self._bound_at = -1
        self._all_dense = True
        self._has_run = False

    def _bind(self, device: DeviceDescriptor) -> None:
        for member in self._members:
            member.bind(device)
        self._groups: dict[tuple[int, ...], _TensorLists] = {}
        self._types = [
            self._group([member for member in self._members if member.weight.dtype is dtype])
            for dtype in dict.fromkeys(member.weight.dtype for member in self._members)
        ]
        self._is_uniform = len(self._types) == 1 and not self._halves
        self._device, self._bound_at = device, NDArrayView.moves

    def _group(self, members: Sequence[_Member]) -> _TensorLists:
        keys = tuple([member.key for member in members])
        if keys not in self._groups:
            self._groups[keys] = _TensorLists(members, self._rule.slots)
        return self._groups[keys]

    def update(self, gradients: Gradients, rate: float, samples: int, mean: bool, device: DeviceDescriptor) -> None:
        """One step. `rate` multiplies the summed gradient of the `samples`, or with `mean` their mean gradient."""
        if self._bound_at != NDArrayView.moves or (device is not self._device and device != self._device):
            self._bind(device)
        gradients = [as_tensor(gradient, device) for gradient in gradients]
        dense = [gradient.contiguous() for gradient in gradients if gradient is not None and not gradient.is_sparse]
        if self._is_uniform and self._all_dense and len(dense) == len(gradients):
            self._update_dense(self._types[0], dense, rate, samples, mean)
        else:
            self._update_mixed(gradients, rate, samples, mean)
        self._has_run = True

    def _update_dense(self, group: _TensorLists, gradients: Tensors, rate: float, samples: int, mean: bool) -> None:
        if self._adjusts or (mean and not self._rule.is_linear):
            gradients = self._adjusted(gradients, samples, mean)
            if self._options.l2 > 0:
                decay = self._options.l2 * (1 if mean else samples)
                gradients = list(torch._foreach_add(gradients, group.weights, alpha=decay))
        elif mean:
            rate /= samples
        self._rule.dense(group.weights, gradients, group.state, rate)

    def _adjusted(self, gradients: Tensors, samples: int, mean: bool) -> Tensors:
        if mean:
            gradients = list(torch._foreach_mul(gradients, 1 / samples))
        limit = self._options.threshold * (1 if mean else samples)
        if limit > torch.finfo(gradients[0].dtype).max:
            return gradients
        if self._options.truncate:
            return [gradient.clamp(-limit, limit) for gradient in gradients]
        norms = torch.stack(torch._foreach_norm(gradients))
        return list(torch._foreach_mul(gradients, torch.where(norms > limit, limit / norms, 1).unbind()))

    def _update_mixed(self, gradients: Gradients, rate: float, samples: int, mean: bool) -> None:
        rule = self._rule
        for member in self._halves:
            member.refresh_copy()
        takes_rows = rule.takes_rows and not self._options.l2 > 0
        for group in self._types:
            whole: dict[_Member, Tensor] = {}
            for member in group.members:
                gradient, weight = gradients[member.key], member.weight
                if gradient is None:
                    gradient = torch.zeros_like(weight)
                    gradient = gradient.to_sparse(1) if member.by_rows else gradient
                by_rows = takes_rows and gradient.is_sparse
                if by_rows != member.by_rows and self._has_run:
                    rule.switch(member.key, member.state, by_rows, rate)
                member.by_rows = by_rows
                if not gradient.is_sparse:
                    whole[member] = gradient.to(weight.dtype).contiguous()
                    continue
                gradient = gradient.coalesce()
                rows, values = gradient.indices()[0], gradient.values().to(weight.dtype)
                if by_rows:
                    rule.rows(member.key, weight, rows, self._adjusted([values], samples, mean)[0], member.state, rate)
                else:
                    whole[member] = member.to_dense(rows, values)
            if whole:
                self._update_dense(self._group(list(whole)), list(whole.values()), rate, samples, mean)
        self._all_dense = not any(member.by_rows for member in self._members)

    def add_noise(self, deviation: float, first_seed: int) -> None:
        """Add normal noise to each weight, from consecutive seeds."""
        for seed, member in enumerate(self._members, first_seed):
            noise = initial_value(normal(deviation, seed=seed), member.view.shape, member.storage.dtype)
            member.weight.add_(torch.from_numpy(noise).to(member.weight.device))

    def shrink(self, amount: float) -> None:
        """Move every element towards zero by `amount`, and no further."""
        for member in self._members:
            member.weight.sub_(member.weight.clamp(-amount, amount))

    def publish(self) -> None:
        """End a step: make the new weights the parameters' values."""
        for view in self._views:
            view.touch()
        for member in self._halves:
            member.value.copy_(member.weight)
            member.copied_at = member.view.version

    @in_plain_modes
    def state(self) -> list[NDArrayView]:
        """The storage of each parameter's state, brought up to date. Its first axis runs over the slots."""
        self._bind(self._device or self._views[0].device)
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
        self._all_dense, self._has_run = True, False

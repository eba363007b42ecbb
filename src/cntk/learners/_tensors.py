"""Running an update's formulas on PyTorch's tensors: on a GPU, in float64 and float16, and as native code's judge."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from cntk._native.updates import Sweep, evaluate


def _operand(other: Any) -> Any:
    return other.items if isinstance(other, _Many) else other


def _operator(name: str) -> Callable[[_Many, Any], _Many]:
    return lambda self, other: type(self)(getattr(torch, f"_foreach_{name}")(self.items, _operand(other)))


def _in_place(name: str) -> Callable[[_Many, Any], _Many]:
    def operate(self: _Many, other: Any) -> _Many:
        getattr(torch, f"_foreach_{name}_")(self.items, _operand(other))
        return self

    return operate


def _comparison(compare: Callable[[Tensor, float], Tensor]) -> Callable[[_Many, float], SimpleNamespace]:
    return lambda self, other: SimpleNamespace(pick=functools.partial(self._pick, compare, other))


class _Many:
    """A tensor for each weight, with the operations of `_native.ir.Vec`."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = list(items)

    __add__, __mul__, __truediv__ = map(_operator, ("add", "mul", "div"))
    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "sub", "mul"))
    __lt__, __gt__, equals = map(_comparison, (torch.lt, torch.gt, torch.eq))

    def __rtruediv__(self, other: float) -> _Many:
        return self.apply("reciprocal") * other

    def apply(self, name: str, *others: Any) -> _Many:
        operate = getattr(torch, f"_foreach_{'abs' if name == 'fabs' else name}")
        return type(self)(operate(self.items, *map(_operand, others)))

    def sums(self) -> _Many:
        return type(self)([each.sum() for each in self.items])

    def _pick(self, compare: Callable[[Tensor, float], Tensor], other: float, *choices: Any) -> _Many:
        lists = (each.items if isinstance(each, _Many) else itertools.repeat(each) for each in choices)
        triples = zip(self.items, *lists, strict=False)
        return type(self)([torch.where(compare(own, other), yes, no).to(own.dtype) for own, yes, no in triples])


def _joined(many: Any) -> Any:
    return _Many([_flatten_dense_tensors(many.items)]) if isinstance(many, _Many) else many


def _broadcasting(name: str) -> Callable[[_OnGpu, Any], _Many]:
    def operate(self: _OnGpu, other: Any) -> _Many:
        if isinstance(other, _Many) and isinstance(other.items[0], Tensor):
            pairs = list(zip(self.items, other.items, strict=True))
            if any(own.shape != number.shape for own, number in pairs):
                # It is a number for each weight, which would take a kernel for each.
                other = self._cut(torch.cat([number.expand(own.numel()) for own, number in pairs]))
        return _operator(name)(self, other)

    return operate


class _OnGpu(_Many):
    """The same in a number of kernels that does not grow with the number of weights."""

    __mul__, __truediv__ = map(_broadcasting, ("mul", "div"))

    def _cut(self, joined: Tensor) -> _OnGpu:
        return _OnGpu(_unflatten_dense_tensors(joined, self.items))

    def sums(self) -> _Many:
        """No formula adds up negative terms."""
        return _OnGpu(torch._foreach_norm(self.items, 1))

    def _pick(self, compare: Callable[[Tensor, float], Tensor], other: float, *choices: Any) -> _Many:
        return self._cut(_joined(self)._pick(compare, other, *map(_joined, choices)).items[0])


def _run(members: Sequence[Sequence[Tensor]], sweeps: Sequence[Sweep]) -> None:
    """Each member is a gradient, a weight and its slots."""
    gradient, *kept = map(_Many if members[0][0].is_cpu or len(members) == 1 else _OnGpu, zip(*members, strict=True))
    weights = kept[0].items
    sums, size = list[_Many](), _Many([weight.numel() for weight in weights])
    for turn, (formulas, numbers) in enumerate(sweeps, 1):
        x = SimpleNamespace(gradient=gradient, weight=kept[0], state=kept[1:], sums=sums, size=size)
        term = evaluate(formulas, x, torch.tensor(numbers, dtype=weights[0].dtype, device="cpu").tolist())
        for old, new in zip(kept, [x.weight, *x.state], strict=True):
            if new is not old:
                torch._foreach_copy_(old.items, new.items)
        if turn < len(sweeps):
            sums.append(term.sums())


class TensorWeights:
    """What `NativeWeights` does, for tensors of one type."""

    def __init__(self, weights: Sequence[Tensor], states: Sequence[Tensor], slots: int) -> None:
        self._kept = [(weight, *state[:slots]) for weight, state in zip(weights, states, strict=True)]

    def update(self, gradients: Sequence[Tensor | None], sweeps: Sequence[Sweep]) -> None:
        """Update the weights that have a gradient."""
        if members := [(one, *kept) for one, kept in zip(gradients, self._kept, strict=True) if one is not None]:
            _run(members, sweeps)

    def update_rows(self, at: int, rows: Tensor, values: Tensor, sweeps: Sequence[Sweep]) -> None:
        """Update some distinct rows of one weight."""
        parts = [whole.index_select(0, rows) for whole in self._kept[at]]
        _run([(values, *parts)], sweeps)
        for whole, part in zip(self._kept[at], parts, strict=True):
            whole.index_copy_(0, rows, part)

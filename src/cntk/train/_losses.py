"""Adding up a trainer's losses and watching them for NaN, without making each step wait for a GPU."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from cntk._base.options import get_global_option
from cntk.eval.evaluator import sum_of

if TYPE_CHECKING:
    from torch import Tensor

_MOST_TENSORS, _MOST_ELEMENTS = 128, 1 << 16
_MOST_UNSEEN = 100
"""Reading a loss makes the host wait for a GPU, so there they are looked at together, after so many steps."""
_TOO_LATE = "To learn which op gave it, run again after cntk.debugging.set_checked_mode(True)."


class Total:
    """The sum of the elements of many tensors. They are added up in batches, on their device."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Start again from zero."""
        self._waiting: list[Tensor] = []
        self._elements = 0

    def add(self, values: Tensor | None) -> None:
        """Take in a tensor that nothing will write to."""
        if values is not None:
            self._waiting.append(values)
            self._elements += values.numel()
            if self._elements > _MOST_ELEMENTS or len(self._waiting) > _MOST_TENSORS:
                self._fold()

    def _fold(self) -> None:
        import torch

        device = self._waiting[-1].device
        joined = torch.cat([values.reshape(-1).to(device) for values in self._waiting])
        self._waiting, self._elements = [joined.sum(dtype=torch.float64)], 0

    def read(self) -> float:
        """The sum so far."""
        if not self._waiting:
            return 0.0
        self._fold()
        return self._waiting[0].item()


class NaNWatch:
    """Is shown each step's loss before the weights change, while the pass can still be repeated."""

    def __init__(self) -> None:
        self._is_over = False
        self._message = ""
        self._unseen: list[tuple[int, Tensor]] = []
        self._summed: tuple[Tensor | None, float] = (None, 0.0)

    def look(self, loss: Tensor, minibatch: int, explain: Callable[[], str]) -> None:
        """Check a loss, or on a GPU note it for later."""
        if self._is_over:
            return
        if loss.is_cpu or get_global_option("checked_mode", False):
            self._summed = loss, sum_of(loss)
            if math.isnan(self._summed[1]):
                self._found(minibatch, explain)
        else:
            self._unseen.append((minibatch, loss))
            if len(self._unseen) >= _MOST_UNSEEN:
                self._catch_up()

    def _catch_up(self) -> None:
        import torch

        unseen, self._unseen = self._unseen, []
        totals = torch.stack([loss.sum(dtype=torch.float64) for _, loss in unseen]).tolist()
        for (minibatch, _), total in zip(unseen, totals, strict=True):
            if math.isnan(total) and not self._is_over:
                self._found(minibatch, lambda: _TOO_LATE)

    def _found(self, minibatch: int, explain: Callable[[], str]) -> None:
        self._is_over, self._message = True, f"The loss turned NaN in minibatch {minibatch}. {explain()}"

    def total(self, loss: Tensor | None) -> float:
        """The sum of a loss, which is not worked out twice. A NaN that had not been looked at yet is reported."""
        total = self._summed[1] if loss is self._summed[0] else sum_of(loss)
        if math.isnan(total):
            self.report(at_once=True)
        return total

    def report(self, at_once: bool = False) -> None:
        """Warn of what has been found; `at_once`, even if that means waiting for a GPU."""
        if at_once and self._unseen:
            self._catch_up()
        if self._message:
            message, self._message = self._message, ""
            warnings.warn(message, RuntimeWarning, stacklevel=1)

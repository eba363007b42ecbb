"""Adding up a trainer's losses and watching them for NaN, without making each step wait for a GPU."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from cntk._base.options import get_global_option
from cntk._values.transfers import PendingSum

_TOO_LATE = "To learn which op gave it, run again after cntk.debugging.set_checked_mode(True)."


class Total:
    """Adds up what `sum_of` gives. A GPU's sums are taken in as they arrive."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Start again from zero."""
        self._sum, self._pending = 0.0, deque[PendingSum]()

    def add(self, part: Any) -> None:
        """Take in a sum."""
        if type(part) is not PendingSum:
            self._sum += part
            return
        self._pending.append(part)
        while self._pending and self._pending[0].is_ready():
            self._sum += float(self._pending.popleft())

    def read(self) -> float:
        """The sum so far."""
        while self._pending:
            self._sum += float(self._pending.popleft())
        return self._sum


class NaNWatch:
    """Is shown each step's summed loss before the weights change, while the pass can still be repeated."""

    def __init__(self) -> None:
        self._is_over = False
        self._message = ""
        self._unseen = deque[tuple[int, PendingSum]]()

    def look(self, loss: Any, minibatch: int, explain: Callable[[], str]) -> None:
        """Check a loss, or on a GPU those that have arrived by now."""
        if self._is_over:
            return
        if type(loss) is float or get_global_option("checked_mode", False):
            if math.isnan(loss):
                self._found(minibatch, explain)
        else:
            self._unseen.append((minibatch, loss))
            self._catch_up(waits=False)

    def _catch_up(self, waits: bool) -> None:
        while self._unseen and (waits or self._unseen[0][1].is_ready()):
            minibatch, loss = self._unseen.popleft()
            if not self._is_over and math.isnan(loss):
                self._found(minibatch, lambda: _TOO_LATE)

    def _found(self, minibatch: int, explain: Callable[[], str]) -> None:
        self._is_over, self._message = True, f"The loss turned NaN in minibatch {minibatch}. {explain()}"

    def total(self, loss: Any) -> float:
        """A loss as a number. A NaN that had not been looked at yet is reported."""
        total = float(loss)
        if math.isnan(total):
            self.report(at_once=True)
        return total

    def report(self, at_once: bool = False) -> None:
        """Warn of what has been found; `at_once`, even if that means waiting for a GPU."""
        if at_once:
            self._catch_up(waits=True)
        if self._message:
            message, self._message = self._message, ""
            warnings.warn(message, RuntimeWarning, stacklevel=1)

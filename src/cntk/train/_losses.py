"""Adding up a trainer's losses and watching them for NaN, without making each step wait for a GPU."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from cntk._base.options import get_global_option

_MOST_UNSEEN = 100
"""Reading a loss makes the host wait for a GPU, so there they are looked at together, after so many steps."""
_TOO_LATE = "To learn which op gave it, run again after cntk.debugging.set_checked_mode(True)."


class Total:
    """Adds up what `sum_of` gives, on the device where it lies."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Start again from zero."""
        self._sum: Any = 0.0

    def add(self, part: Any) -> None:
        """Take in a sum."""
        self._sum = part + (self._sum if type(part) is float or type(self._sum) is float else self._sum.to(part))

    def read(self) -> float:
        """The sum so far."""
        return float(self._sum)


class NaNWatch:
    """Is shown each step's summed loss before the weights change, while the pass can still be repeated."""

    def __init__(self) -> None:
        self._is_over = False
        self._message = ""
        self._unseen: list[tuple[int, Any]] = []

    def look(self, loss: Any, minibatch: int, explain: Callable[[], str]) -> None:
        """Check a loss, or on a GPU note it for later."""
        if self._is_over:
            return
        if type(loss) is float or get_global_option("checked_mode", False):
            if math.isnan(loss):
                self._found(minibatch, explain)
        else:
            self._unseen.append((minibatch, loss))
            if len(self._unseen) >= _MOST_UNSEEN:
                self._catch_up()

    def _catch_up(self) -> None:
        unseen, self._unseen = self._unseen, []
        for minibatch, loss in unseen:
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
        if at_once and self._unseen:
            self._catch_up()
        if self._message:
            message, self._message = self._message, ""
            warnings.warn(message, RuntimeWarning, stacklevel=1)

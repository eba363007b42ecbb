"""Data that shows as float32, as in CNTK 2.7, while a float64 input gets all the digits that its file has."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._values.arrays import Host, NDArrayView
from cntk._values.batches import Batch, Target
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse
from cntk._values.value import Value

if TYPE_CHECKING:
    from cntk._readers.columns import Column


def _numbers(rows: Host) -> np.ndarray:
    return rows.values if isinstance(rows, Sparse) else rows


class RoundedValue(Value):
    """The `exact` rows are at hand, or are the column `at` of what `reread` gives."""

    def __init__(
        self,
        rows: Host,
        layout: Layout | None,
        device: DeviceDescriptor | None,
        exact: Host | None,
        reread: Callable[[], list[Column]] | None = None,
        at: int = 0,
    ) -> None:
        self._view, self._layout = NDArrayView.wrap(rows, device), layout
        self._exact, self._reread, self._at = exact, reread, at

    @staticmethod
    def of(exact: Host, layout: Layout | None, device: DeviceDescriptor | None) -> RoundedValue:
        """A value for rows of a wider type."""
        with np.errstate(over="ignore"):
            return RoundedValue(exact.astype(np.float32), layout, device, exact)

    def _read_again(self) -> Host | None:
        try:
            rows = self._reread()[self._at].rows if self._reread else None
        except (OSError, ValueError, IndexError):
            return None
        if rows is None or _numbers(rows).shape != (shown := _numbers(self._view.host())).shape:
            return None
        with np.errstate(over="ignore"):
            return rows if np.allclose(_numbers(rows).astype(np.float32), shown, atol=1e-37) else None

    def batch_for(self, target: Target) -> Batch:
        """The data as rows for one variable, in its element type."""
        if target.dtype == np.float64:
            if self._exact is None:
                self._exact, self._reread = self._read_again(), None
            if self._exact is not None:
                return Value.packed(self._exact, self._layout).batch_for(target)
            cause = "its minibatch was pickled, or its file has been changed or removed"
            warnings.warn(f"The data for {target} has only the digits of float32, as {cause}.", stacklevel=2)
        return super().batch_for(target)

    def __reduce__(self) -> tuple[Any, ...]:
        return RoundedValue, (self._view.host(), self._layout, self.device, self._exact)

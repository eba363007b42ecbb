"""The pass over the data that fills `Mean` and `InvStdDev` nodes before training."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cntk._values.arrays import Host
from cntk._values.sparse import Sparse
from recntk.brainscript.figures import Nodes
from recntk.brainscript.log import log
from recntk.brainscript.networks import Network
from recntk.brainscript.readers.epochs import Minibatch

_LEAST_VARIANCE = 1e-10


class _Moments:
    """Sums of the distances from the first sample, so that a large mean costs the variance no digits."""

    def __init__(self) -> None:
        self._count = 0
        self._origin: Any = None
        self._sums: Any = 0.0
        self._squares: Any = 0.0

    def add(self, rows: Host) -> None:
        rows = (rows.toarray() if isinstance(rows, Sparse) else rows).reshape(len(rows), -1)
        if self._origin is None:
            self._origin = rows[0].astype(np.float64)
        distances = rows - self._origin
        self._count += len(rows)
        self._sums += distances.sum(0)
        self._squares += np.einsum("ij,ij->j", distances, distances)

    def value(self, op: str) -> np.ndarray:
        shift = self._sums / self._count
        if op == "Mean":
            return self._origin + shift
        return 1 / np.sqrt(np.maximum(self._squares / self._count - shift**2, _LEAST_VARIANCE))


def precompute(network: Network, minibatches: Iterable[Minibatch]) -> None:
    """Gives the network's open statistics their values."""
    wanted = network.statistics()
    log(f"\nPrecomputing --> {len(wanted)} PreCompute nodes found.\n")
    moments = {operand: _Moments() for _, operand in wanted.values()}
    inner = [operand for operand in moments if not operand.is_input]
    nodes = Nodes(inner) if inner else None
    for minibatch in minibatches:
        rows = {variable: column.rows for variable, column in minibatch.columns.items()}
        if nodes:
            done = nodes.run(minibatch)
            rows |= {operand: done.batch(at).data for at, operand in enumerate(inner)}
        for operand, own in moments.items():
            own.add(rows[operand])
    for name, (op, operand) in wanted.items():
        network.set_statistic(name, moments[operand].value(op).reshape(operand.shape))
    log("Precomputing --> Completed.\n")

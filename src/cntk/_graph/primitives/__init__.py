"""CNTK's primitives, a file per family. Importing this package fills the table `PRIMITIVES`."""

# ruff: noqa: F401

from cntk._graph import blocks
from cntk._graph.primitive import PRIMITIVES
from cntk._graph.primitives import (
    effects,
    elementwise,
    exact,
    indexing,
    linear,
    losses,
    recurrence,
    reductions,
    sampling,
    sequences,
    shaping,
    spatial,
)

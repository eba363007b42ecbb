"""The plain kernel of each primitive, a file per family. Importing this package fills the table `KERNELS`."""

from cntk._runtime.kernels import (  # noqa: F401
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

"""How each primitive is written in ONNX, a file for each family. Importing this fills `table.RULES`."""

from cntk._onnx_export.rules import (  # noqa: F401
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

"""The batch normalization layer."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk import ops
from cntk._base.dtypes import as_dtype
from cntk._base.options import default_override_or, option
from cntk._base.shapes import INFERRED
from cntk._function.function import BlockFunction, Function
from cntk._graph.variables import Constant, Parameter


def BatchNormalization(
    map_rank: Any = default_override_or(None),
    init_scale: Any = 1,
    normalization_time_constant: Any = default_override_or(5000),
    blend_time_constant: float = 0,
    epsilon: Any = default_override_or(0.00001),
    use_cntk_engine: Any = default_override_or(False),
    disable_regularization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """`batch_normalization` with its own `scale`, `bias` and running statistics, which are at least float32.

    With `map_rank=1` there is one of each for a channel, as suits a convolution; by default, one for each element.
    """
    layer = BatchNormalization
    map_rank = option(layer, "map_rank", map_rank)
    if map_rank not in (None, 1):
        raise NotImplementedError(f"The map_rank of BatchNormalization must be None or 1, got {map_rank}.")
    settings = {
        "spatial": map_rank == 1,
        "normalization_time_constant": option(layer, "normalization_time_constant", normalization_time_constant),
        "blend_time_constant": blend_time_constant,
        "epsilon": option(layer, "epsilon", epsilon),
        "use_cudnn_engine": not option(layer, "use_cntk_engine", use_cntk_engine),
        "disable_regularization": option(layer, "disable_regularization", disable_regularization),
    }
    dtype = np.promote_types(as_dtype(option(None, "dtype", default_override_or(np.float32))), np.float32).type
    scale = Parameter(INFERRED, init_scale, dtype, name="scale")
    bias = Parameter(INFERRED, 0, dtype, name="bias")
    mean = Constant(0, INFERRED, dtype, name="aggregate_mean")
    variance = Constant(0, INFERRED, dtype, name="aggregate_variance")
    count = Constant(0, (), dtype, name="aggregate_count")
    return BlockFunction("BatchNormalization", name)(
        lambda x: ops.batch_normalization(x, scale, bias, mean, variance, running_count=count, **settings)
    )

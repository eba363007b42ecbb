"""The rule for each Paddle op. Each module here adds those of one family."""

from recntk.formats.paddle.ops import (  # noqa: F401
    control,
    decoding,
    detection,
    elementwise,
    indexing,
    linear,
    lists,
    quantization,
    recurrence,
    regions,
    shaping,
    spatial,
)
from recntk.formats.paddle.ops.table import RULES, Node

__all__ = ["RULES", "Node"]

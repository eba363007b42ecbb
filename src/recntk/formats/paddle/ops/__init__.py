"""The rule for each Paddle op. Each module here adds those of one family."""

from recntk.formats.paddle.ops import (  # noqa: F401
    activations,
    control,
    creation,
    detection,
    elementwise,
    images,
    indexing,
    linear,
    recurrence,
    shaping,
    spatial,
)
from recntk.formats.paddle.ops.table import RULES, Node

__all__ = ["RULES", "Node"]

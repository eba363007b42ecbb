"""Layers for particular kinds of model."""

from cntk._base.borrowed import borrowed
from cntk.layers.higher_order_layers import For, Sequential
from cntk.layers.models import attention
from cntk.layers.models.attention import AttentionModel

__all__ = ["AttentionModel", "For", "Sequential", "attention"]
__getattr__ = borrowed(
    globals(),
    "C Dense Function Label PastValueWindow Stabilizer default_options default_override_or division "
    "get_default_override glorot_uniform warn",
)

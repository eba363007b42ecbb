"""The mixins that give variables and functions Python's operators, and data its `asarray`."""

from cntk._base.borrowed import borrowed
from cntk._graph.operators import TensorOpsMixin
from cntk._values.arrays import ArrayMixin

__all__ = ["ArrayMixin", "TensorOpsMixin"]
__getattr__ = borrowed(globals(), "sparse warnings")

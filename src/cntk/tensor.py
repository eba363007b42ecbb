"""The mixin that gives variables and functions Python's operators."""

from cntk._graph.operators import TensorOpsMixin

__all__ = ["TensorOpsMixin"]

"""One rule for each ONNX op. A rule gets the builder, the node and the node's inputs, None where one is left out."""

from recntk.c.rules import elementwise, linear, recurrent, shaping, spatial
from recntk.c.rules.table import RULES, Node

__all__ = ["RULES", "Node", "elementwise", "linear", "recurrent", "shaping", "spatial"]

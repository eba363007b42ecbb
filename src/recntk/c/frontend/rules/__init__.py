"""One rule for each ONNX op. A rule gets the builder, the node and the node's inputs, None where one is left out."""

from recntk.c.frontend.rules import elementwise, linear, quantized, recurrence, shaping, signal, spatial
from recntk.c.frontend.rules.table import RULES, Node

__all__ = ["RULES", "Node", "elementwise", "linear", "quantized", "recurrence", "shaping", "signal", "spatial"]

"""How each op is written in PyTorch, a file for each family. Importing this fills the table."""

from recntk.pytorch.rules import elementwise, idioms, linear, losses, reductions, sequences, shaping, spatial
from recntk.pytorch.rules.table import translate

__all__ = ["elementwise", "idioms", "linear", "losses", "reductions", "sequences", "shaping", "spatial", "translate"]

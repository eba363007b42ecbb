"""The rule for each Paddle op. Each module here adds those of one family."""

import importlib
import pkgutil

from recntk.formats.paddle.ops.table import RULES, Node

__all__ = ["RULES", "Node"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

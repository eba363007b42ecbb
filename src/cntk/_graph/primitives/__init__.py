"""CNTK's primitives, a file per family. Importing this package fills the table `PRIMITIVES`."""

import importlib
import pkgutil

from cntk._graph import blocks as blocks
from cntk._graph.primitive import PRIMITIVES as PRIMITIVES

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

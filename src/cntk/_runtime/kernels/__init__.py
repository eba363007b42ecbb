"""The plain kernel of each primitive, a file per family. Importing this package fills the table `KERNELS`."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

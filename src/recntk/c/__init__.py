"""Compiles models to C libraries for small devices, and runs the result."""

from recntk.c.build.budget import Footprint
from recntk.c.build.folder import Compilation
from recntk.c.compiler import compile_model, footprint
from recntk.formats.compiled import CompiledModel, load

__all__ = ["Compilation", "CompiledModel", "Footprint", "compile_model", "footprint", "load"]

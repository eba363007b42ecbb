"""Compiles models to C libraries for small devices, and runs the result."""

from recntk.c.compiler import compile_model
from recntk.c.results import Compilation
from recntk.formats.compiled import CompiledModel, load

__all__ = ["Compilation", "CompiledModel", "compile_model", "load"]

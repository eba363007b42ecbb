"""Compiles models to C libraries for small devices, and runs the result."""

from recntk.c.compiler import compile_model
from recntk.c.folder import load
from recntk.c.results import Compilation
from recntk.c.standalone import CompiledModel

__all__ = ["Compilation", "CompiledModel", "compile_model", "load"]

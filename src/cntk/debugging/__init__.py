"""Looking into a model while it runs: stepping, dumping and profiling."""

from cntk._base.borrowed import borrowed
from cntk.debugging._dump import *
from cntk.debugging.debug import *
from cntk.debugging.profiler import *

__getattr__ = borrowed(globals(), "division print_function")

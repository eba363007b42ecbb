"""Looking into a model while it runs: stepping, dumping and profiling."""

from cntk.debugging._dump import *
from cntk.debugging.debug import *
from cntk.debugging.profiler import *

"""Looking into a model while it runs: stepping, dumping and profiling."""

from cntk.debugging._switches import *

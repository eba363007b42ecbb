"""Ops that make, remove or run along dynamic axes."""

from cntk.ops._dynamic._ctc import *
from cntk.ops._dynamic._packing import *
from cntk.ops._dynamic._rnnstack import *

"""Ops along the sequence axis."""

from cntk.ops.sequence._delays import *

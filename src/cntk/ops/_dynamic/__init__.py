"""Ops that make, remove or run along dynamic axes."""

from cntk.ops._dynamic._packing import *

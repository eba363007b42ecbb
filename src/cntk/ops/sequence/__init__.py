"""Ops along the sequence axis."""

from cntk.ops.sequence._delays import *
from cntk.ops.sequence._selecting import *
from cntk.ops.sequence._whole import *

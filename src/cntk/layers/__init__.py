"""Layers: functions that make parameters and return a Function to apply to inputs."""

from cntk._base.borrowed import borrowed
from cntk._base.options import default_options as default_options
from cntk.layers.blocks import *
from cntk.layers.higher_order_layers import *
from cntk.layers.layers import *
from cntk.layers.models import *
from cntk.layers.sequence import *
from cntk.layers.typing import *
from cntk.ops import constant as constant

# A star import of this package must not hide the ops of `cntk.sequence` behind our module of that name.
from cntk.ops import sequence as sequence  # isort: skip

__getattr__ = borrowed(globals())

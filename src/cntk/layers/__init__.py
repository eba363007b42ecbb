"""Layers: functions that make parameters and return a Function to apply to inputs.

A layer is never told the size of its input: its parameters get their shapes when it is first applied. Applied again,
it shares them. Within `with default_options(...)`, an argument whose default is `default_override_or(...)` takes the
value of the same name.

Example:
    >>> with C.default_options(activation=C.relu):
    ...     network = C.layers.Dense(8, name="hidden") >> C.layers.Dense(2, activation=None)
    >>> model = network(C.input_variable(3))
    >>> model.shape, model.hidden.W.shape
    ((2,), (3, 8))
"""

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

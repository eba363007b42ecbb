"""Converting graphs."""

from cntk._base.borrowed import borrowed
from cntk.misc.converter import *
from cntk.misc.optimized_rnnstack_converter import *

__getattr__ = borrowed(globals())

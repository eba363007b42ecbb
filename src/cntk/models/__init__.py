"""The older spelling of `cntk.layers`."""

from cntk._base.borrowed import borrowed
from cntk.layers import *

__getattr__ = borrowed(globals())

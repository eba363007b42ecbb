"""Static and dynamic axes."""

from cntk._base.axes import Axis
from cntk._base.borrowed import borrowed

__all__ = ["Axis"]
__getattr__ = borrowed(globals(), "typemap")

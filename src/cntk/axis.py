"""Static and dynamic axes."""

from cntk._base.axes import Axis as Axis

"""Converting graphs."""

from cntk.misc.converter import *
from cntk.misc.optimized_rnnstack_converter import *

"""Converting graphs."""

from cntk.misc._rnnstack import *
from cntk.misc.converter import *

"""Converting graphs."""

from cntk.misc.converter import *

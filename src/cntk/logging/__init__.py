"""Seeing what happens: progress, and searching and drawing graphs."""

from cntk._base.borrowed import borrowed
from cntk.logging._trace import *
from cntk.logging.graph import *
from cntk.logging.progress_print import *

__getattr__ = borrowed(globals(), "Enum unique")

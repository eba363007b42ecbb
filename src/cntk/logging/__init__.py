"""Seeing what happens: progress, and searching and drawing graphs."""

import os as os
import sys as sys
import time as time

from cntk import cntk_py as cntk_py
from cntk.logging._trace import *
from cntk.logging.graph import *
from cntk.logging.progress_print import *

"""CNTK's Python API, as of release 2.7, on PyTorch. This is ReCNTK, which is independent of Microsoft."""

import numpy as np

from cntk import cntk_py as cntk_py
from cntk import debugging as debugging
from cntk import internal as internal
from cntk import io as io
from cntk import layers as layers
from cntk import logging as logging
from cntk import misc as misc
from cntk import ops as ops
from cntk import random as random
from cntk import tensor as tensor
from cntk._base.shapes import FREE as _FREE
from cntk._base.shapes import INFERRED as _INFERRED
from cntk.axis import *
from cntk.core import *
from cntk.default_options import *
from cntk.device import *
from cntk.eval import *
from cntk.initializer import *
from cntk.learners import *
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.sample_installer import install_samples as install_samples
from cntk.train import *
from cntk.variables import Constant as Constant
from cntk.variables import Parameter as Parameter
from cntk.variables import Variable as Variable

__version__ = "2.7"
DATATYPE = np.float32
InferredDimension = _INFERRED
FreeDimension = _FREE
_cntk_py = cntk_py

from cntk._older.names import install as _install_older_names  # noqa: E402

_install_older_names()

"""Ops for images and other data with spatial axes."""

from cntk.ops._spatial._convolution import *
from cntk.ops._spatial._normalization import *
from cntk.ops._spatial._pooling import *
from cntk.ops._spatial._rearranging import *

"""Layers for images and other data with spatial axes."""

from cntk.layers._spatial._convolution import *
from cntk.layers._spatial._normalization import *
from cntk.layers._spatial._pooling import *
from cntk.layers._spatial._transposed import *

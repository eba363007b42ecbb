"""The older spelling of `cntk.layers`."""

# ruff: noqa: F401, F403

from cntk._base.borrowed import borrowed
from cntk.layers import *
from cntk.layers.blocks import _INFERRED, _get_initial_state_or_default, _initializer_for, _inject_name

__getattr__ = borrowed(globals())

"""The older spelling of `load_model` and `Function.save`."""

# ruff: noqa: F401, F403

from cntk._older import save_model
from cntk.ops.functions import *

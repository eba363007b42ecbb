"""The older spelling of `cntk.layers.models`."""

# ruff: noqa: F403

from cntk.layers.models import *

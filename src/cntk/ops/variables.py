"""The older spelling of `cntk.variables`."""

# ruff: noqa: F403

from cntk.variables import *

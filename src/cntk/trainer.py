"""The older spelling of `cntk.train`."""

# ruff: noqa: F403

from cntk.train import *

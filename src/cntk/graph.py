"""The older spelling of `cntk.logging.graph`."""

# ruff: noqa: F403

from cntk.logging.graph import *

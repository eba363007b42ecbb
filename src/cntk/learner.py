"""The older spelling of `cntk.learners`."""

# ruff: noqa: F403

from cntk.learners import *

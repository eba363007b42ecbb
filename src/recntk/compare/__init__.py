"""Signing off a migration: two forms of a model are run on the same data, and held to the rule of `check`."""

from recntk.compare.comparison import Comparison

__all__ = ["Comparison"]

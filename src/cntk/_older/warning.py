"""The one warning that all older spellings give."""

import warnings


def warn_older(old: str, new: str) -> None:
    """Tell the caller of our caller what to write today."""
    warnings.warn(f"{old} is an older spelling; use {new}.", DeprecationWarning, stacklevel=3)

"""Keyword arguments from before 2.7, accepted without showing in a signature."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def formerly(**new_names: str) -> Callable[[Method], Method]:
    """Let a function take each of these keywords, with a warning, for the one that has replaced it."""

    def decorate(function: Method) -> Method:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            for old in new_names.keys() & keywords if keywords else ():
                if new_names[old] in keywords:
                    raise TypeError(f"{old} is an older spelling of {new_names[old]}; give only one of them.")
                warnings.warn(f"{old}= is an older spelling; use {new_names[old]}=.", DeprecationWarning, stacklevel=2)
                keywords[new_names[old]] = keywords.pop(old)
            return function(*arguments, **keywords)

        return cast(Method, call)

    return decorate

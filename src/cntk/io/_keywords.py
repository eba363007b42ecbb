"""Keyword arguments and attributes from before 2.7, accepted without showing in a signature."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cntk.io import transforms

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


def _older_transform(transform: Callable[..., Any]) -> Callable[..., Any]:
    def older(*args: Any, **kwargs: Any) -> Any:
        name = transform.__name__
        warnings.warn(f"ImageDeserializer.{name} is an older spelling; use transforms.{name}.", DeprecationWarning, 2)
        if kwargs.get("crop_type", "").lower() == "random":
            kwargs["crop_type"] = "randomside"
        if "ratio" in kwargs:
            kwargs["side_ratio"] = kwargs.pop("ratio")
        for key in kwargs.keys() & {"side_ratio", "area_ratio", "aspect_ratio"}:
            if isinstance(kwargs[key], str):
                kwargs[key] = tuple(map(float, (kwargs[key].split(":") * 2)[:2]))
        return transform(*args, **kwargs)

    return older


def with_older_transforms(deserializer: Method) -> Method:
    """Give a deserializer the `crop`, `mean` and `scale` that it had in the betas."""
    for transform in (transforms.crop, transforms.mean, transforms.scale):
        setattr(deserializer, transform.__name__, _older_transform(transform))
    return deserializer

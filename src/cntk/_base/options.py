"""Defaults that a `with` block overrides for what is made inside it, and the Record that holds them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


class Record(dict[str, Any]):
    """Named values, read as `record.name` or `record["name"]`."""

    def __init__(self, **args_dict: Any) -> None:
        super().__init__(args_dict)
        # An entry such as "values" or "items" must win over the method of that name.
        self.__dict__.update(args_dict)

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        raise AttributeError(f"The record has no entry {key!r}; it has {sorted(self)}.")

    def __setattr__(self, key: str, value: Any) -> None:
        raise AttributeError(f"A record cannot be changed; use updated_with({key}=...) to get a changed copy.")

    def updated_with(self, **kwargs: Any) -> Record:
        """A copy with these entries added or replaced."""
        return Record(**{**self, **kwargs})


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("default_options", default=())
_global_options: dict[str, Any] = {}


class _Scope(contextlib.AbstractContextManager["_Scope"]):
    def __init__(self, targets: list[Any] | None, values: dict[str, Any]) -> None:
        self.targets, self.values = targets, values

    def __enter__(self) -> _Scope:
        _scopes.set((self, *_scopes.get()))
        return self

    def __exit__(self, *error: object) -> None:
        _scopes.set(_scopes.get()[1:])


def default_options(**kwargs: Any) -> contextlib.AbstractContextManager[Any]:
    """Within the `with` block, use these values wherever a parameter of the same name is left at its default."""
    return _Scope(None, kwargs)


def default_options_for(functions: Any, **kwargs: Any) -> contextlib.AbstractContextManager[Any]:
    """Like `default_options`, but only for the given layer function or list of them."""
    return _Scope(list(functions) if isinstance(functions, list | tuple) else [functions], kwargs)


class default_override_or:
    """Marks a parameter's default as one that `default_options` may replace."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"default_override_or({self.value!r})"


def is_default_override(value: Any) -> bool:
    """Whether an argument was left at a default that `default_options` may replace."""
    return isinstance(value, default_override_or)


def option(owner: Callable[..., Any] | None, name: str, given: Any) -> Any:
    """What `owner` should use for its parameter `name`: what was given, the innermost override, or the default."""
    if not isinstance(given, default_override_or):
        return given
    for scope in _scopes.get():
        if name in scope.values and (scope.targets is None or owner is None or owner in scope.targets):
            return scope.values[name]
    return given.value


def get_default_override(function_or_class: Any, **kwargs: Any) -> Any:
    """Resolve one keyword argument of a layer function against the enclosing `default_options`."""
    if len(kwargs) != 1:
        raise TypeError(f"get_default_override takes exactly one keyword argument, got {sorted(kwargs)}.")
    ((name, given),) = kwargs.items()
    if function_or_class is not None:
        if not (inspect.isfunction(function_or_class) or inspect.isclass(function_or_class)):
            raise ValueError(f"get_default_override needs a function or a class, got {function_or_class!r}.")
        if name not in inspect.signature(function_or_class).parameters:
            raise TypeError(f"{function_or_class.__name__} has no parameter named {name!r}.")
    return option(function_or_class, name, given)


def set_global_option(key: str, value: Any) -> None:
    """Set a switch for the whole process."""
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    """Read a switch set by `set_global_option`."""
    return _global_options.get(key, default_value)

"""Defaults that a `with` block overrides for what is made inside it, and the Record that holds them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


class Record(dict[str, Any]):
    """A dictionary whose entries can also be read as attributes: `record.name` is `record["name"]`.

    Args:
        **args_dict: The entries.
    """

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
        """A changed copy of the record.

        Args:
            **kwargs: The entries to add or replace.
        """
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
    """A `with` block in which layers, and ops such as `input_variable`, have other defaults.

    It applies to the parameters whose default is a `default_override_or`, and only where no argument is given. Blocks
    nest, and the innermost wins. Each thread has its own.

    Args:
        **kwargs: The new defaults, by the names of the parameters, such as `activation`, `init`, `pad` or `dtype`.

    Examples:
        >>> with C.default_options(init=2, bias=False):
        ...     layer = C.layers.Dense(1)
        >>> layer(C.input_variable(2)).eval(np.float32([[1, 2]]))
        array([[6.]], dtype=float32)
    """
    return _Scope(None, kwargs)


def default_options_for(functions: Any, **kwargs: Any) -> contextlib.AbstractContextManager[Any]:
    """Like `default_options`, for chosen layers only.

    Args:
        functions: A layer function such as `cntk.layers.Dense`, or a list of them.
        **kwargs: The new defaults, by the names of the parameters.
    """
    return _Scope(list(functions) if isinstance(functions, list | tuple) else [functions], kwargs)


class default_override_or:
    """Marks a parameter's default as one that `default_options` may replace. `get_default_override` resolves it.

    Args:
        value: The default outside any such block.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"default_override_or({self.value!r})"


def is_default_override(value: Any) -> bool:
    """Whether an argument was left at a default that `default_options` may replace.

    Args:
        value: The argument, as the layer function got it.
    """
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
    """The value that a layer of your own should use: its argument, else that of `default_options`, else its default.

    Args:
        function_or_class: The layer function, for `default_options_for`. With None, every block applies.
        **kwargs: Exactly one of its parameters, with the argument that it got.

    Examples:
        >>> def Scale(factor=C.default_override_or(1)):
        ...     return C.get_default_override(Scale, factor=factor)
        >>> with C.default_options(factor=2):
        ...     Scale(), Scale(3)
        (2, 3)
    """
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
    """Set a switch for the whole process.

    Args:
        key: The switch's name. Any name can be set, and read back with `get_global_option`.
        value: Its new value.
    """
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    """Read a switch of `set_global_option`.

    Args:
        key: The switch's name.
        default_value: What to return if it has not been set.
    """
    return _global_options.get(key, default_value)

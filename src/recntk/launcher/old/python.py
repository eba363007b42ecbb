"""Python's own library, as of 3.6."""

from __future__ import annotations

import collections
import html
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Set
from importlib import reload as reload
from types import ModuleType
from typing import Any, SupportsInt

from recntk.launcher.rows import Function

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")
new_module = ModuleType


def getargspec(function: Function) -> ArgSpec:
    """The first four fields of `getfullargspec`."""
    return ArgSpec(*inspect.getfullargspec(function)[:4])


def escape(text: str, quote: bool = False) -> str:
    """`cgi.escape`, which left single quotes alone."""
    escaped = html.escape(text, quote=False)
    return escaped.replace('"', "&quot;") if quote else escaped


def load_source(name: str, pathname: str) -> ModuleType:
    """`imp.load_source`."""
    loader = importlib.machinery.SourceFileLoader(name, pathname)
    spec: Any = importlib.util.spec_from_file_location(name, pathname, loader=loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def children(element: Any) -> list[Any]:
    """`Element.getchildren`."""
    return list(element)


def descendants(element: Any, tag: str | None = None) -> list[Any]:
    """`getiterator` of an element or a tree."""
    return list(element.iter(tag))


def universal_newlines(open: Function, error: Exception, file: Any, mode: str = "r", *args: Any, **more: Any) -> Any:
    """Open without the `U` in the mode, which text files have always had."""
    return open(file, mode.replace("U", "") or "r", *args, **more) if "U" in str(mode) else NotImplemented


def sample_of_set(sample: Function, error: Exception, population: Any, *args: Any, **more: Any) -> Any:
    """Sample from a set, or a dictionary's keys."""
    return sample(tuple(population), *args, **more) if isinstance(population, Set) else NotImplemented


def whole_numbers(function: Function, error: Exception, *args: Any, **more: Any) -> Any:
    """Pass as `int` the floats and NumPy numbers that are whole."""
    whole = [int(x) if isinstance(x, SupportsInt) and int(x) == x else x for x in args]
    return function(*whole, **more) if list(map(type, whole)) != list(map(type, args)) else NotImplemented

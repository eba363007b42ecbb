"""Layers made of other layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from cntk._base.borrowed import borrowed
from cntk._base.deprecation import renamed
from cntk._function.function import Function
from cntk.layers._common import named
from cntk.layers.blocks import identity

__all__ = ["For", "LayerStack", "ResNetBlock", "Sequential", "SequentialClique"]
__getattr__ = borrowed(globals(), "FunctionType _inject_name getargspec identity")


def Sequential(layers: Any, name: str = "") -> Any:
    """The layers of a list applied one after the other. Lists may nest; the layers of a tuple work side by side."""
    if not isinstance(layers, list):
        return layers
    model = identity
    for layer in layers:
        model = model >> Sequential(layer)
    return named(model, name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Any:
    """A `Sequential` of what `constructor` returns for each item of the range. It may take the item, or nothing."""
    if isinstance(constructor, Function) or not callable(constructor):
        raise ValueError(f"For needs a Python function that makes a layer, such as a lambda; got {constructor!r}.")
    parameters = inspect.signature(constructor).parameters.values()
    takes_item = any(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
    return Sequential([constructor(item) if takes_item else constructor() for item in what_range], name)


def SequentialClique(functions: Iterable[Any], name: str = "") -> Any:
    """Layers of which each reads the sum of the input and of all earlier outputs. The last one's output results."""
    layers = list(functions)
    if not layers:
        raise ValueError("SequentialClique needs at least one layer.")

    def clique(x: Any) -> Any:
        for layer in layers[:-1]:
            x = x + layer(x)
        return layers[-1](x)

    return named(clique, name)


def ResNetBlock(f: Any, name: str = "") -> Any:
    """The layer `f(x) + x`."""
    return named(lambda x: f(x) + x, name)


LayerStack = renamed("LayerStack", "cntk.layers.For(range(n), ...)", lambda N, constructor: For(range(N), constructor))

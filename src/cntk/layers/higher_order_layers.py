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
    """Layers applied one after another, as one layer. `Sequential([f, g])` is `f >> g`.

    Args:
        layers: A list of layers, ops or Python functions; lists may nest. The layers of a tuple in it work side by side
            on the same input, and their outputs are the arguments of the next. Anything but a list is returned as it
            is, without the name.
        name: A name by which to find the layer in a model.

    Examples:
        >>> L = C.layers
        >>> L.Sequential([L.Dense(8), C.relu, L.Dense(2)])(C.input_variable(3)).shape
        (2,)
        >>> both_ways = (L.Recurrence(L.GRU(4)), L.Recurrence(L.GRU(4), go_backwards=True))
        >>> L.Sequential([both_ways, C.splice])(C.sequence.input_variable(3)).shape
        (8,)
    """
    if not isinstance(layers, list):
        return layers
    model = identity
    for layer in layers:
        model = model >> Sequential(layer)
    return named(model, name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Any:
    """A `Sequential` of layers that a function makes, each with parameters of its own.

    Args:
        what_range: The items, such as `range(3)`. One layer is made for each.
        constructor: A Python function that returns a new layer or a list of layers. It takes the item, or nothing.
        name: A name by which to find the layer in a model.

    Examples:
        >>> model = C.layers.For([16, 8, 4], lambda size: C.layers.Dense(size))(C.input_variable(3))
        >>> model.shape, len(model.parameters)
        ((4,), 6)
    """
    if isinstance(constructor, Function) or not callable(constructor):
        raise ValueError(f"For needs a Python function that makes a layer, such as a lambda; got {constructor!r}.")
    parameters = inspect.signature(constructor).parameters.values()
    takes_item = any(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
    return Sequential([constructor(item) if takes_item else constructor() for item in what_range], name)


def SequentialClique(functions: Iterable[Any], name: str = "") -> Any:
    """Layers of which each reads the sum of the input and of all earlier outputs. The result is the last one's output.

    Args:
        functions: The layers. All but the last must keep the shape.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.SequentialClique([lambda x: x * 2, lambda x: x * 10])(C.input_variable(1)).eval(np.float32([[1]]))
        array([[30.]], dtype=float32)
    """
    layers = list(functions)
    if not layers:
        raise ValueError("SequentialClique needs at least one layer.")

    def clique(x: Any) -> Any:
        for layer in layers[:-1]:
            x = x + layer(x)
        return layers[-1](x)

    return named(clique, name)


def ResNetBlock(f: Any, name: str = "") -> Any:
    """A layer with a shortcut around it: `f(x) + x`.

    Args:
        f: The layer or function, which must keep the shape.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.ResNetBlock(C.square)(C.input_variable(2)).eval(np.float32([[2, 3]]))
        array([[ 6., 12.]], dtype=float32)
    """
    return named(lambda x: f(x) + x, name)


LayerStack = renamed("LayerStack", "cntk.layers.For(range(n), ...)", lambda N, constructor: For(range(N), constructor))

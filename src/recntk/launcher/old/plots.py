"""Matplotlib as of 2.2, and seaborn as of 0.9."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from recntk.launcher.rows import Function, Note


def hold(*axes_and_flag: Any) -> None:
    """Keep what is drawn, as all plots now do."""
    if any(flag is False for flag in axes_and_flag):
        raise ValueError("Matplotlib can no longer clear the axes for each plot. Call plt.cla() before each.")


def normpdf(x: Any, mu: float, sigma: float) -> np.ndarray:
    """The density of a normal distribution."""
    return np.exp(-0.5 * ((np.asarray(x) - mu) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))


def set_color_cycle(axes: Any, colours: Any) -> None:
    """Set the colours that lines take in turn, or with None the default ones."""
    if colours is None:
        axes.set_prop_cycle(None)
    else:
        axes.set_prop_cycle(color=colours)


def set_window_title(canvas: Any, title: str) -> None:
    """Name a figure's window."""
    canvas.manager.set_window_title(title)


def tostring_rgb(canvas: Any) -> bytes:
    """The drawn pixels, without their opacity."""
    return np.asarray(canvas.buffer_rgba())[..., :3].tobytes()


def new_axes(_: Function, error: Exception, *figure: Any, **options: Any) -> Any:
    """`gca` with options made axes."""
    return (figure[0] if figure else sys.modules["matplotlib.pyplot"].gcf()).add_subplot(**options)


def add_to_figure(initialize: Function, note: Note, axes: Any, fig: Any, *args: Any, **more: Any) -> None:
    """`Axes3D(figure)` put itself into the figure."""
    initialize(axes, fig, *args, **more)
    note()
    fig.add_axes(axes)


def grid_position(subplot: Function, error: Exception, *args: Any, **more: Any) -> Any:
    """Take rows, columns and position as floats, or as one string of digits."""
    whole = [int(x) if isinstance(x, float | np.floating) or (isinstance(x, str) and x.isdigit()) else x for x in args]
    return subplot(*whole, **more) if list(map(type, whole)) != list(map(type, args)) else NotImplemented


def seaborn_style(use: Function, error: Exception, style: Any, *args: Any, **more: Any) -> Any:
    """Find seaborn's styles under their new names."""
    styles = style if isinstance(style, list) else [style]
    renamed = [name.replace("seaborn", "seaborn-v0_8", 1) if isinstance(name, str) else name for name in styles]
    return use(renamed, *args, **more) if renamed != styles and "v0_8" not in str(style) else NotImplemented


def vector_as_x(plot: Function, note: Note, *args: Any, **more: Any) -> Any:
    """A single vector was `x`. Today it is `data`, and gives another plot."""
    is_alone = len(args) == 1 and not {"x", "data"} & set(more) and not isinstance(args[0], str | dict)
    if is_alone and getattr(args[0], "ndim", 1) == 1 and all(map(np.isscalar, args[0])):
        note()
        return plot(x=args[0], **more)
    return plot(*args, **more)


def factorplot(x: Any = None, y: Any = None, hue: Any = None, data: Any = None, size: float = 4, **more: Any) -> Any:
    """`catplot`, of points by default."""
    return sys.modules["seaborn"].catplot(data, x=x, y=y, hue=hue, **{"kind": "point", "height": size, **more})

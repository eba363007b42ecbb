"""Keeping out of our work the PyTorch modes that the program around us has turned on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cntk._base.threads import load_torch

P = ParamSpec("P")
R = TypeVar("R")


def in_plain_modes(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without the caller's `inference_mode`, `autocast` and default device. This loads PyTorch.

    It is for every way into code that computes a result or makes a tensor that is kept. A default element type needs
    no guard, as we never rely on it.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        torch = load_torch()
        core = torch._C
        if (
            core.is_inference_mode_enabled()
            or core._is_any_autocast_enabled()
            or core._is_torch_function_mode_enabled()
        ):
            # The default device is one of the function modes.
            with (
                torch.device("cpu"),
                torch.inference_mode(False),
                torch.autocast("cpu", enabled=False),
                torch.autocast("cuda", enabled=False),
            ):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return call

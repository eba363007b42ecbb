"""Runs a model that `recntk compile` turned into a C library. Needs only NumPy."""

from __future__ import annotations

import ctypes
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np


def library_name(name: str, system: str = sys.platform) -> str:
    """The file name of a model's shared library."""
    return f"lib{name}" + {"win32": ".dll", "darwin": ".dylib"}.get(system, ".so")


class CompiledModel:
    """A compiled library. `inputs` and `outputs` map names to shapes; `labels` and `preprocessing` may be None."""

    def __init__(self, description: dict[str, Any], library: Path) -> None:
        self.inputs = {port["name"]: tuple(port["shape"]) for port in description["inputs"]}
        self.outputs = {port["name"]: tuple(port["shape"]) for port in description["outputs"]}
        self.labels: list[str] | None = description["labels"]
        self.preprocessing: dict[str, Any] | None = description["preprocessing"]
        self.is_recurrent: bool = description["recurrent"]
        self._description, self._path = description, library
        self._library: ctypes.CDLL | None = None
        self._lock = threading.Lock()  # The library has one arena.

    def _function(self, name: str, result: Any = None) -> Any:
        if self._library is None:
            try:
                self._library = ctypes.CDLL(str(self._path))
            except OSError as error:
                raise OSError(
                    f"cannot load the library, which was compiled for {self._description['target']}: {error}. "
                    "To build it for this computer, run in its folder: cmake -B build && cmake --build build"
                ) from error
        function = getattr(self._library, f"{self._description['name']}_{name}")
        function.restype = result
        return function

    def predict(self, *inputs: Any) -> Any:
        """Run one sample or frame. Gives an array, or a tuple of them for several outputs.

        An input has the model's shape, apart from axes of size 1. If either shape is flat, only the size counts.
        """
        if len(inputs) != len(self.inputs):
            raise ValueError(f"the model takes the inputs {list(self.inputs)}, but got {len(inputs)} arrays")
        arrays = [np.require(x, np.float32, ["C", "A", "E"]) for x in inputs]
        for array, (name, shape) in zip(arrays, self.inputs.items()):  # noqa: B905 (boards have older Pythons)
            given, wanted = (tuple(size for size in sizes if size != 1) for sizes in (array.shape, shape))
            if array.size != np.prod(shape) or (given != wanted and len(given) > 1 and len(wanted) > 1):
                raise ValueError(f"input {name!r} has shape {shape}, but the array has shape {array.shape}")
        results = [np.empty(shape, np.float32) for shape in self.outputs.values()]
        with self._lock:
            predict = self._function("predict", ctypes.c_char_p if self._description.get("may_refuse") else None)
            refusal = predict(*(ctypes.c_void_p(array.ctypes.data) for array in arrays + results))
        if refusal:
            raise ValueError(refusal.decode(errors="replace"))
        return results[0] if len(results) == 1 else tuple(results)

    def reset(self) -> None:
        """Start a new sequence."""
        with self._lock:
            self._function("reset")()

    def prepare(self, picture: Any, order: str = "RGB") -> np.ndarray:
        """Turn a picture of 0 to 255, (height, width, 3) in `order` or (height, width), into the model's input."""
        steps, pixels = self.preprocessing, np.asarray(picture)
        if steps is None:
            raise ValueError("the model does not say how its pictures are prepared")
        if order not in ("RGB", "BGR") or not pixels.size or (pixels.ndim != 2 and pixels.shape[2:] != (3,)):
            raise ValueError(f"expected an RGB or BGR picture, but got {order!r} with shape {pixels.shape}")
        pixels = np.atleast_3d(pixels)[:, :, :: 1 if order == "RGB" else -1]
        sizes = steps["height"], steps["width"]
        zoom = min(pixels.shape[0] / sizes[0], pixels.shape[1] / sizes[1])
        for axis, size in enumerate(sizes):
            kept = max(round(size * zoom), 1)
            start = (pixels.shape[axis] - kept) // 2
            places = np.clip((np.arange(size) + 0.5) * kept / size - 0.5, 0, kept - 1) + start
            below, above = (pixels.take(side(places).astype(int), axis).astype(float) for side in (np.floor, np.ceil))
            pixels = below + (above - below) * (places % 1).reshape(-1, *[1] * (2 - axis))
        pixels = np.broadcast_to(pixels, (*sizes, 3))
        if steps["channels"] == "GRAY":
            pixels = pixels @ np.array([[0.299], [0.587], [0.114]])
        elif steps["channels"] == "BGR":
            pixels = pixels[:, :, ::-1]
        scaled = (pixels * steps["scale"] - steps["mean"]) / steps["std"]
        return np.ascontiguousarray(scaled.transpose(2, 0, 1), np.float32)

    def profile(self) -> list[tuple[str, float]]:
        """Each layer's name, and its seconds in all predictions so far. Needs a library compiled with --profile."""
        try:
            name, seconds = (
                self._function("layer_name", ctypes.c_char_p),
                self._function("layer_seconds", ctypes.c_double),
            )
        except AttributeError:
            raise RuntimeError("the library keeps no times; compile the model with --profile") from None
        return [(name(layer).decode(), seconds(layer)) for layer in range(self._description["layers"])]

"""A folder that `recntk compile` wrote: its manifest, and running its library.

The source of what `RUNTIME` lists becomes the folder's own Python module. So it uses only what that module imports,
and runs on the older Pythons of small boards.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from recntk.spec.preprocessing import layout_of, prepare_image

MANIFEST = "compiled.json"
FORMAT = 1
NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_]{0,63}"


def library_name(name: str, system: str = sys.platform) -> str:
    """The file name of a model's shared library."""
    return f"lib{name}" + {"win32": ".dll", "darwin": ".dylib"}.get(system, ".so")


def resampled(pixels: np.ndarray, height: int, width: int, resample: str) -> np.ndarray:
    """An image at another size, as OpenCV gives it or, if `resample` is antialiased, Pillow."""
    is_smooth, _, curve = resample.rpartition("-")
    reach, bend = {"cubic": 2, "lanczos": 3}.get(curve, 1), -0.5 if is_smooth else -0.75
    for axis, size in (1, width), (0, height):
        count = pixels.shape[axis]
        spread = max(count / size, 1) if is_smooth else 1
        centres = (
            np.arange(size) * count // size if curve == "nearest" else (np.arange(size) + 0.5) * count / size - 0.5
        )
        places = np.floor(centres) + np.arange(-int(reach * spread), int(reach * spread) + 2)[:, None]
        x = np.minimum(abs(places - centres) / spread, reach)
        cubic = np.where(x < 1, ((bend + 2) * x - bend - 3) * x * x + 1, bend * (x - 1) * (x - 2) ** 2)
        weights = {"cubic": cubic, "lanczos": np.sinc(x) * np.sinc(x / 3)}.get(curve, 1 - x)
        if is_smooth:
            weights *= (places >= 0) & (places < count)
        shares = (weights / weights.sum(0)).reshape(-1, size, *[1] * (pixels.ndim - 1 - axis))
        taps = places.clip(0, count - 1).astype(int)
        pixels = np.asarray(sum(pixels.take(taps[at], axis) * share for at, share in enumerate(shares)))
        if is_smooth or axis == 0:
            pixels = pixels.clip(0, 255)
    return pixels


class CompiledModel:
    """A compiled library. Calls from several threads take turns.

    Args:
        description: What `compiled.json` holds.
        library: The path of the shared library, which is loaded at the first call.

    Attributes:
        inputs: Each input's shape in one call, by name.
        outputs: Each output's shape in one call, by name.
        labels: The names of the classes, or None.
        preprocessing: How images become the input (height, width, channels, scale, mean, std and more), or None.
        is_recurrent: Whether a call takes one frame of a sequence, and keeps state until `reset`.
    """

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
        """Run one sample or frame. Gives a float32 array, or a tuple of them for several outputs.

        Args:
            *inputs: An array for each input, in the order of `inputs`. It has that input's shape, apart from axes of
                size 1. If either shape is flat, only the size counts.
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
            self._function("predict")(*(ctypes.c_void_p(array.ctypes.data) for array in arrays + results))
            refusal = self._description.get("may_refuse") and self._function("refusal", ctypes.c_char_p)()
        if refusal:
            raise ValueError(refusal.decode(errors="replace"))
        return results[0] if len(results) == 1 else tuple(results)

    def reset(self) -> None:
        """Start a new sequence."""
        with self._lock:
            self._function("reset")()

    def prepare(self, picture: Any, order: str = "RGB") -> np.ndarray:
        """Crop, resize and scale an image as the model's preprocessing says, and give it with its channels first.

        Args:
            picture: Values from 0 to 255, of shape (height, width) or (height, width, 3). A fourth band is alpha.
            order: The order of its colours: "RGB", or "BGR" as OpenCV has them.
        """
        steps, pixels = self.preprocessing, np.atleast_3d(picture)
        if steps is None:
            raise ValueError("the model does not say how its images are prepared")
        bands = [(4,)] if steps["channels"] in ("RGBA", "BGRA") else [(1,), (3,), (4,)]
        if order not in ("RGB", "BGR") or not pixels.size or np.ndim(picture) < 2 or pixels.shape[2:] not in bands:
            raise ValueError(f"expected an {steps['channels']} image, but got {order!r} with shape {np.shape(picture)}")
        if pixels.shape[2] == 4 and len(bands) > 1:
            pixels = 255 - (255 - pixels[:, :, :3]) * (pixels[:, :, 3:] / np.float32(255))
        if pixels.shape[2] == 1:
            pixels = pixels.repeat(3, 2)
        elif order == "RGB":
            pixels = pixels[:, :, [2, 1, 0, 3][: pixels.shape[2]]]
        if steps["channels"] == "GRAY":
            pixels = np.einsum("ijk,k->ij", pixels, np.array([0.114, 0.587, 0.299], np.float32))
        return prepare_image(steps, pixels, resampled)

    def profile(self) -> list[tuple[str, float]]:
        """Each layer's name, and its seconds in all predictions so far. Needs a library compiled with --profile."""
        try:
            name = self._function("layer_name", ctypes.c_char_p)
            seconds = self._function("layer_seconds", ctypes.c_double)
        except AttributeError:
            raise RuntimeError("the library keeps no times; compile the model with --profile") from None
        return [(name(layer).decode(), seconds(layer)) for layer in range(self._description["layers"])]


RUNTIME: tuple[Any, ...] = (library_name, layout_of, prepare_image, resampled, CompiledModel)


def read_manifest(folder: Path) -> dict[str, Any]:
    """The description of the model in `folder`."""
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(f"{folder} is not a compiled model: it has no {MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
        version, name, files = manifest["format"], manifest["name"], manifest["files"]
        if not re.fullmatch(NAME_PATTERN, name) or not isinstance(files, list):
            raise ValueError("its name or its files are wrong")
        CompiledModel(manifest, path)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this version of ReCNTK reads format {FORMAT}")
    return manifest


def _remove_copy(library: Path, lock: threading.Lock) -> None:
    if sys.platform == "win32" and not lock.locked():  # There a library that is loaded cannot be deleted.
        system = ctypes.WinDLL("kernel32")
        system.GetModuleHandleW.restype = ctypes.c_void_p
        system.FreeLibrary(ctypes.c_void_p(system.GetModuleHandleW(str(library))))
    shutil.rmtree(library.parent, ignore_errors=True)


def load(folder: str | os.PathLike[str]) -> CompiledModel:
    """Open a folder that was compiled for this computer. Each call gives a model with a state of its own.

    This runs the folder's native library, so open only folders that you trust. It needs no extra.

    Args:
        folder: What `compile_model` or `recntk compile` wrote. The library is copied, so the folder may be compiled
            anew while the model is in use.
    """
    manifest = read_manifest(Path(folder))
    library = Path(folder, library_name(manifest["name"]))
    if not library.is_file():
        raise ValueError(f"{folder} was compiled for {manifest['target']} and has no {library.name} to run here")
    # A process loads each path once, so only a copy has its own state and sees a later compile.
    private = Path(tempfile.mkdtemp(prefix="recntk-"))
    model = CompiledModel(manifest, private / library.name)
    weakref.finalize(model, _remove_copy, private / library.name, model._lock)
    shutil.copy(library, private)
    return model

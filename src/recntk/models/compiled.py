"""A model that `recntk compile` turned into a library."""

# ruff: noqa: D102 (`Model` describes the methods)
from __future__ import annotations

import functools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from recntk.formats.compiled import MANIFEST, load, read_manifest
from recntk.models.model import Batch, Model
from recntk.spec import LABELS_KEY, PREPROCESSING_KEY, SOUND_KEY, Port


class CompiledFolder(Model[int]):
    """Runs a sample at a time, and is reset before each sequence. Of its layers, only the outputs can be told apart."""

    def __init__(self, path: Path) -> None:
        self._path, self._manifest = path, read_manifest(path)
        self._chosen: Sequence[int] = range(len(self._manifest["outputs"]))
        self.title, self.format, self.version = str(path), "Compiled C", self._manifest["format"]
        carried = {LABELS_KEY: self._manifest["labels"], PREPROCESSING_KEY: self._manifest["preprocessing"]}
        carried[SOUND_KEY] = self._manifest.get("sound")
        self.metadata = {key: json.dumps(value) for key, value in carried.items() if value}
        self.files = [path / str(name) for name in (MANIFEST, *self._manifest["files"])]

    def _port(self, port: dict[str, Any], batch_axes: Collection[int]) -> Port:
        shape = tuple(size for axis, size in enumerate(port["shape"]) if size != 1 or axis not in batch_axes)
        has_steps = self._manifest["recurrent"] and port["time_axis"] is not None
        return Port(port["name"], shape or (1,), dynamic_axes=("batch", *["sequence"] * has_steps), uid=port["name"])

    def ports(self) -> tuple[list[Port], list[Port]]:
        inputs, outputs = self._manifest["inputs"], self._manifest["outputs"]
        leading = range(max(sum(axis < 2 for axis in port["free_axes"]) for port in inputs))
        return [self._port(x, x["free_axes"]) for x in inputs], [
            self._port(outputs[at], [*leading, outputs[at]["time_axis"]]) for at in self._chosen
        ]

    def layers(self) -> None:
        return None

    def _names(self) -> Iterator[Iterable[tuple[str, int]]]:
        yield ((self._manifest["outputs"][at]["name"], at) for at in self._chosen)

    def predictions(self, fed: Collection[str] = ()) -> list[int]:
        return list(self._chosen)

    def cut(self, results: Sequence[int]) -> CompiledFolder:
        part = CompiledFolder(self._path)
        part._chosen = results
        return part

    @functools.cached_property
    def _library(self) -> Any:
        return load(self._path)

    def run(self, batch: Batch) -> Batch:
        rows = (self._run_item(list(zip(self.spec.inputs, item, strict=True))) for item in zip(*batch, strict=True))
        return list(zip(*rows, strict=True))

    def _run_item(self, item: list[tuple[Port, np.ndarray]]) -> list[np.ndarray]:
        lengths = {len(values) for port, values in item if port.is_sequence} or {1}
        if len(lengths) > 1:
            raise ValueError(f"The inputs' sequences must be equally long, but have {sorted(lengths)} steps.")
        self._library.reset()
        frames = []
        for step in range(lengths.pop()):
            result = self._library.predict(*(values[step] if port.is_sequence else values for port, values in item))
            frames.append(result if isinstance(result, tuple) else (result,))
        chosen = list(zip(self._chosen, self.spec.outputs, strict=True))
        steps = (np.stack([frame[at].reshape(port.shape) for frame in frames]) for at, port in chosen)
        return [values if port.is_sequence else values[-1] for (_, port), values in zip(chosen, steps, strict=True)]

    def as_onnx(self) -> NoReturn:
        raise ValueError(f"{self.title} is compiled, and has no graph. Use the model that it was compiled from.")

    def as_function(self, shapes: Mapping[str, Sequence[int]] | None = None) -> NoReturn:
        self.as_onnx()

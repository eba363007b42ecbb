"""The backend for a folder that `recntk compile` wrote."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recntk.formats.compiled import load, read_manifest
from recntk.pictures import LABELS_KEY, PREPROCESSING_KEY
from recntk.predicting.backend import Port


class CompiledBackend:
    """Runs a compiled library a sample at a time. A recurrent one is reset before each sequence."""

    def __init__(self, path: Path, node: str | None, fed: Collection[str]) -> None:
        manifest, self._model = read_manifest(path), load(path)
        names = list(self._model.outputs)
        if node is not None and node not in names:
            raise ValueError(f"{path} is compiled, so --node can name only its outputs: {', '.join(map(repr, names))}.")
        self._chosen = names.index(node or names[0])
        self.notes = [f"computing {names[0]!r}; choose another output with --node"] * (len(names) > 1 and not node)
        carried = {LABELS_KEY: self._model.labels, PREPROCESSING_KEY: self._model.preprocessing}
        self.metadata = {key: json.dumps(value) for key, value in carried.items() if value}
        self.inputs = [self._port(port, port["free_axes"]) for port in manifest["inputs"]]
        leading = max(len(port["free_axes"]) for port in manifest["inputs"])
        self.output = self._port(manifest["outputs"][self._chosen], range(leading))

    def _port(self, port: dict[str, Any], batch_axes: Collection[int]) -> Port:
        shape = tuple(size for axis, size in enumerate(port["shape"]) if size != 1 or axis not in batch_axes)
        return Port(port["name"], shape or (1,), self._model.is_recurrent and port["time_axis"] is not None)

    def run(self, items: Sequence[Sequence[Any]]) -> Sequence[np.ndarray]:
        """The output for each item of a batch."""
        return [self._run_item(list(zip(self.inputs, item, strict=True))) for item in zip(*items, strict=True)]

    def _run_item(self, item: list[tuple[Port, np.ndarray]]) -> np.ndarray:
        lengths = {len(values) for port, values in item if port.is_sequence} or {1}
        if len(lengths) > 1:
            raise ValueError(f"The inputs' sequences must be equally long, but have {sorted(lengths)} steps.")
        self._model.reset()
        frames = []
        for step in range(lengths.pop()):
            result = self._model.predict(*(values[step] if port.is_sequence else values for port, values in item))
            frames.append((result[self._chosen] if isinstance(result, tuple) else result).reshape(self.output.shape))
        return np.stack(frames) if self.output.is_sequence else frames[-1]

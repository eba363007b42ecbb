"""Generated source as a model for `recntk compare`, without running a file that nobody vouches for.

The other model is translated again. If the file has the same code, then our own text runs, on the file's weights.
"""

# ruff: noqa: D102 (`Model` describes the methods)
from __future__ import annotations

import ast
import runpy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from torch import nn

from recntk.models.graph import GraphModel
from recntk.models.graph_cases import dense
from recntk.models.model import Batch, Model
from recntk.pytorch.conversion import graph_of, translations_of
from recntk.pytorch.module import keywords_for, module_of, results_of
from recntk.pytorch.translation import Translation
from recntk.pytorch.weights import misfit, read_weights
from recntk.spec import Port


def _code(source: str | bytes) -> str:
    """What is left of source without its comments and layout."""
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""


class Twin(Model[int]):
    """A module with the ports of the graph that it stands for."""

    def __init__(self, path: Path, graph: GraphModel, translation: Translation, module: nn.Module) -> None:
        self._graph, self._translation, self._module = graph, translation, module
        self.title, self.format, self.version, self.metadata = str(path), "PyTorch source", 1, graph.metadata
        self.files, self.spec = [path, path.with_suffix(".safetensors")], graph.spec

    @classmethod
    def of(cls, path: Path, model: Model[Any], run_code: bool = False) -> Twin:
        """The source at `path`, which was written for `model` with or without its criteria."""
        code, whole = _code(path.read_bytes()), graph_of(model)
        part = whole.select() if whole is model else whole
        for translation in translations_of(model, whole):
            if code == _code(translation.source):
                arrays = read_weights(path.with_suffix(".safetensors"))
                if fault := misfit(translation.weights, arrays):
                    raise ValueError(f"The weights beside {path} do not fit it: {fault}.")
                return cls(path, part, translation, module_of(translation.source, arrays))
        if not run_code:
            raise ValueError(
                f"{path} is not the source that `recntk convert` writes for {model.title}, so it was not run. "
                "If you have edited it, or trust who did, give --run-code."
            )
        namespace = runpy.run_path(str(path))
        if "load" not in namespace:
            raise ValueError(f"{path} has no function load().")
        return cls(path, part, translation, namespace["load"]().eval())

    def ports(self) -> tuple[list[Port], list[Port]]:
        return self._graph.ports()

    def layers(self) -> None:
        return None

    def _names(self) -> Iterator[Iterable[tuple[str, int]]]:
        yield ()

    def predictions(self, fed: Collection[str] = ()) -> list[int]:
        return list(range(len(self.spec.outputs)))

    def run(self, batch: Batch) -> Batch:
        rows = map(self._run_item, zip(*batch, strict=True))
        return list(zip(*rows, strict=True))

    def _run_item(self, item: Sequence[Any]) -> list[np.ndarray]:
        function, interface, data = self._graph.as_function(), self._translation.interface, {}
        for argument, port, value in zip(function.arguments, self.spec.inputs, item, strict=True):
            array = dense(value, (-1,) * port.is_sequence + port.shape) if hasattr(value, "toarray") else value
            data[argument] = array.reshape(
                (1,) * (len(argument.dynamic_axes) + len(port.shape) - array.ndim) + array.shape
            )
        results = dict(
            zip(
                interface.predictions or interface.outputs,
                results_of(self._module, keywords_for(self._translation, data)),
                strict=True,
            )
        )
        ports = zip(function.outputs, self.spec.outputs, strict=True)
        return [results[x][(0,) * (len(x.dynamic_axes) - port.is_sequence)] for x, port in ports]

    def cut(self, results: Sequence[int]) -> NoReturn:
        self.as_onnx()

    def as_onnx(self) -> NoReturn:
        raise ValueError(f"{self.title} is source code, and has no graph. Use the model that it was written for.")

    def as_function(self, shapes: Mapping[str, Sequence[int]] | None = None) -> NoReturn:
        self.as_onnx()

"""A model of any kind as a checked PyTorch module, and as its two files."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.numpy

import cntk
from cntk._base.atomic import drafting, put, synced
from recntk.check import CheckFailed
from recntk.data.outputs import Kind, check_output
from recntk.models.graph import GraphModel
from recntk.models.model import Model
from recntk.pytorch.interface import Interface
from recntk.pytorch.module import check, module_of
from recntk.pytorch.source import HEADER
from recntk.pytorch.translation import Inexpressible, Translation, translated

_SOURCE = Kind("source that convert wrote", (), HEADER.partition(".")[0].encode())
_WEIGHTS = Kind("weights that convert wrote", (), rb'(?s).{8}\{"__metadata__":\{"producer":"ReCNTK"\}')


def graph_of(model: Model[Any]) -> GraphModel:
    """The model as a CNTK graph."""
    return model if isinstance(model, GraphModel) else GraphModel.of(model.as_function(), model.title)


def translation_of(model: Model[Any], graph: GraphModel) -> Translation:
    """The translation of a model's graph. Its losses and metrics are kept for a call with labels, if they can be."""
    predictions, function = graph.predictions(), graph.as_function()
    integers = {port.name for port in model.ports()[0] if "float" not in (port.dtype or "float")}
    whole = Interface(function.arguments, function.outputs, (), integers)
    read = cntk.combine(predictions).arguments if predictions and graph is model else whole.arguments
    try:
        if len(read) == len(whole.arguments):
            return translated(whole)
        try:
            return translated(Interface(whole.arguments, whole.outputs, predictions))
        except Inexpressible as ops:
            translation = translated(Interface([x for x in whole.arguments if x in read], predictions))
            warnings.warn(f"The module takes no labels, as PyTorch lacks the criteria {ops}.", stacklevel=2)
            return translation
    except Inexpressible as ops:
        raise ValueError(
            f"{model.title} has ops that cannot be written in PyTorch: {ops}. Choose earlier layers with --node."
        ) from None


def translations_of(model: Model[Any], graph: GraphModel) -> Iterator[Translation]:
    """What `convert` writes for a model: by default, and then with --drop-criteria."""
    yield translation_of(model, graph)
    if graph is model:
        yield translation_of(part := graph.select(), part)


class TorchConversion:
    """A model's module, which has passed the check."""

    def __init__(self, model: Model[Any], tolerance: float | None = None) -> None:
        self._files, self.translation = model.files, translation_of(model, graph_of(model))
        self.judge = "the source" if isinstance(model, GraphModel) else "the imported graph"
        self._arrays = {name: weight.array() for name, weight in self.translation.weights.items()}
        self.module = module_of(self.translation.source, self._arrays)
        try:
            self.error, self.why_not_compared = check(self.translation, self.module, tolerance)
        except CheckFailed as failure:
            raise CheckFailed(f"{model.title} was not converted, because {failure}.") from failure

    def write(self, path: Path) -> None:
        """Write the source, and the weights beside it. Only files that an earlier conversion wrote are replaced."""
        weights = path.with_suffix(".safetensors")
        for target, kind in (path, _SOURCE), (weights, _WEIGHTS):
            check_output(target, self._files, kind)
        contents = self.translation.source.encode(), safetensors.numpy.save(self._arrays, {"producer": "ReCNTK"})
        with drafting(path) as source_draft, drafting(weights) as weights_draft:
            for draft, content in zip((source_draft, weights_draft), contents, strict=True):
                with synced(draft) as file:
                    file.write(content)
            put(weights_draft, weights)
            put(source_draft, path)

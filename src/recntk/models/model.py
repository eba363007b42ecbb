"""What every form of a model offers, and the one way to find a layer by its name."""

from __future__ import annotations

import abc
import copy
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

import cntk
from cntk._formats.summary import Layer
from recntk.spec import ModelSpec, Port

if TYPE_CHECKING:
    import onnx

Result = TypeVar("Result")
"""How a form refers to something that its model computes."""
Batch = Sequence[Sequence[Any]]
"""For each input or output, its items: samples, or whole sequences."""


class Case(NamedTuple):
    """ONNX inputs by name, and what the source model gives for them: by name, or for all outputs in order."""

    feeds: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray] | Sequence[np.ndarray]


class Model(abc.ABC, Generic[Result]):
    """A model as `open_model` gives it: a CNTK graph, ONNX, or a compiled folder."""

    title: str
    """How messages refer to it."""
    format: str
    version: int | str
    metadata: Mapping[str, str]
    files: Sequence[Path]
    """Those that it was read from."""

    @abc.abstractmethod
    def ports(self) -> tuple[list[Port], list[Port]]:
        """The inputs and the outputs as the model declares them."""

    @functools.cached_property
    def spec(self) -> ModelSpec:
        """What `run` takes and gives, with the labels and the preprocessing."""
        return ModelSpec(*self.ports(), self.metadata)

    @abc.abstractmethod
    def layers(self) -> list[Layer] | None:
        """The outermost layers, each after those that it reads. A compiled model does not tell them."""

    @abc.abstractmethod
    def _names(self) -> Iterator[Iterable[tuple[str, Result]]]:
        """Each name with what it stands for, in groups. A name in an earlier group hides the same in a later one."""

    @functools.cached_property
    def _index(self) -> dict[str, list[Result]]:
        index: dict[str, list[Result]] = {}
        for group in self._names():
            own: dict[str, list[Result]] = {}
            for name, result in dict.fromkeys(group):
                own.setdefault(name, []).append(result)
            index = own | index
        return index

    def find(self, name: str) -> list[Result]:
        """The outputs that have this name or uid; if none does, the layers; or else the layers nested in those.

        Args:
            name: As in ELL, it may be followed by `.output`.
        """
        return self._index.get(name) or self._index.get(name.removesuffix(".output"), [])

    def select(self, nodes: str | Sequence[str] = ()) -> Self:
        """The part of the model that computes some of its layers.

        Args:
            nodes: The names or uids of the new outputs. Without any, a CNTK graph loses its losses and metrics with
                their labels. The other forms were exported with the outputs that they should have, and stay whole.
        """
        results = []
        for name in [nodes] if isinstance(nodes, str) else nodes:
            found = self.find(name) if name else []
            if len(found) != 1:
                outputs = ", ".join(repr(port.title) for port in self.ports()[1])
                raise ValueError(
                    f"{self.title} has {len(found) or 'no'} layers called {name!r}. Its outputs are {outputs}, and "
                    "`recntk inspect` lists the names and uids of its layers."
                )
            results += found
        return self.cut(results) if results else self._without_criteria()

    def _without_criteria(self) -> Self:
        return self

    @abc.abstractmethod
    def predictions(self, fed: Collection[str] = ()) -> list[Result]:
        """The results that most likely are the model's answer, and need no labels.

        Args:
            fed: The inputs for which there is data, and which so are not taken for labels.
        """

    @abc.abstractmethod
    def cut(self, results: Sequence[Result]) -> Self:
        """The part of the model that gives these outputs.

        Args:
            results: What `find` or `predictions` gave.
        """

    @abc.abstractmethod
    def run(self, batch: Batch) -> Batch:
        """For each output, its item for each item of a batch.

        Args:
            batch: For each input of `spec`, the same number of items.
        """

    @abc.abstractmethod
    def as_onnx(self) -> onnx.ModelProto:
        """The model in ONNX, with all its weights."""

    def onnx_parts(self) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        """The same without its initializers, and those."""
        skeleton = copy.copy(self.as_onnx())
        from onnx.numpy_helper import to_array

        arrays = {tensor.name: to_array(tensor) for tensor in skeleton.graph.initializer}
        skeleton.graph.ClearField("initializer")
        return skeleton, arrays

    @abc.abstractmethod
    def as_function(self, shapes: Mapping[str, Sequence[int]] | None = None) -> cntk.Function:
        """The model as a CNTK graph.

        Args:
            shapes: For inputs of ONNX that should take batches of samples of one shape, that shape. It may be needed,
                because a CNTK graph cannot compute with sizes.
        """

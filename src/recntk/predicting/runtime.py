"""The backend that runs a model's ONNX form in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cntk._base.extras import require
from recntk.models import to_onnx
from recntk.predicting.backend import Port

_SELECTING = ("NonMaxSuppression", "NonZero", "Compress")


def _is_time(size: Any) -> bool:
    return isinstance(size, str) and size.rpartition("_")[2] == "time"


def _sample_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else -1 for size in sizes[1:])


def _only(model: Any, name: str, path: Path) -> Any:
    """The part of a model that computes one value."""
    import onnx.utils

    graph = model.graph
    wanted = {name}
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(node.input)
    if not any(name in node.output for node in graph.node):
        raise ValueError(f"{path} has no layer called {name!r}; `recntk inspect` lists them.")
    has_bodies = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
    inputs = [value.name for value in graph.input if has_bodies or value.name in wanted]
    return onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model, data_prop=True)).extract_model(inputs, [name])


class RuntimeBackend:
    """The first axis of each input is its batch, or the steps of one sequence. Detections are given as a sequence."""

    def __init__(self, path: Path, node: str | None, fed: Collection[str]) -> None:
        require("onnxruntime", "onnx", "Running this model")
        from onnx.helper import tensor_dtype_to_np_dtype

        from recntk.converting.checking import open_session

        model = to_onnx(path)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        names = [output.name for output in model.graph.output]
        self.notes = [f"computing {names[0]!r}; choose another output with --node"] * (len(names) > 1 and not node)
        if names != [node or names[0]]:
            model = _only(model, node or names[0], path)
        self._path, self._session = path, open_session(model)
        self._dtypes = [tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in model.graph.input]

        ends, output = self._session.get_inputs(), self._session.get_outputs()[0]
        if stuck := [end for end in ends if not end.shape or (isinstance(end.shape[0], int) and end.shape[0] != 1)]:
            raise ValueError(
                f"The input {stuck[0].name!r} of {path} has no free batch axis; convert the model to run it."
            )
        self.inputs = [Port(end.name, _sample_shape(end.shape), _is_time(end.shape[0])) for end in ends]
        batches = {end.shape[0] for end in ends}
        first = output.shape[0] if output.shape else 1
        self._batches = first in batches and not any(size == 1 or _is_time(size) for size in batches)
        selects = any(step.op_type in _SELECTING for step in model.graph.node) and first not in (1, *batches)
        self.output = Port(output.name, _sample_shape(output.shape), selects or _is_time(first))

    def _compute(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        feeds = {}
        for port, dtype, array in zip(self.inputs, self._dtypes, arrays, strict=True):
            with np.errstate(invalid="ignore"):
                feeds[port.name] = array.astype(dtype)
            if dtype.kind != "f" and not np.array_equal(feeds[port.name], array):
                raise ValueError(f"The input {port.name!r} takes {dtype}, and its data has other numbers.")
        try:
            return self._session.run(None, feeds)[0]
        except Exception as error:  # Its exceptions share no narrower base.
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise ValueError(f"{self._path} cannot run on this data, of shape {shapes}: {error}") from error

    def run(self, items: Sequence[Sequence[Any]]) -> Sequence[np.ndarray]:
        """The output for each item of a batch."""
        if self._batches:
            return list(self._compute([np.stack(given) for given in items]))
        results = [
            self._compute(
                [x if port.is_sequence else np.asarray(x)[None] for port, x in zip(self.inputs, item, strict=True)]
            )
            for item in zip(*items, strict=True)
        ]
        return [x[0] if x.shape[:1] == (1,) and not self.output.is_sequence else x for x in results]

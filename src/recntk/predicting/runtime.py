"""The backend for ONNX files and Paddle models. ONNX Runtime runs them, so their ops need not be importable."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.extras import require
from recntk.onnx_files import declared_shapes, fed_inputs, leading_axes, open_onnx
from recntk.predicting.backend import Port

if TYPE_CHECKING:
    import onnx

_SELECTING = ("NonMaxSuppression", "NonZero", "Compress")


class _End:
    """An input or output, and the way between a list of items and the tensor that holds them."""

    def __init__(self, graph: onnx.GraphProto, info: onnx.ValueInfoProto) -> None:
        from cntk._onnx.files import dtype_of

        self.sizes = declared_shapes(graph).get(info.name, [])
        self.dtype = dtype_of(info.type.tensor_type.elem_type or 1)
        self.axes = leading_axes(graph, info)
        self.batch = self.axes.index("batch") if "batch" in self.axes else None
        shape = tuple(size if isinstance(size, int) else -1 for size in self.sizes[len(self.axes) :])
        self.port = Port(info.name, shape, "sequence" in self.axes)

    @property
    def batch_size(self) -> int | str:
        """A number if the file fixes it, and else its name."""
        return 1 if self.batch is None else self.sizes[self.batch]

    def packed(self, items: Sequence[np.ndarray]) -> np.ndarray:
        """The tensor for these items."""
        data = items[0] if self.batch is None else np.stack(items, self.batch)
        with np.errstate(invalid="ignore"):
            typed = data.astype(self.dtype)
        if self.dtype.kind in "iub" and (typed != data).any():
            raise ValueError(f"The input {self.port.name!r} takes {self.dtype}, and its data has other numbers.")
        return typed

    def unpacked(self, result: np.ndarray, count: int) -> list[np.ndarray]:
        """The items in a tensor."""
        if self.batch is not None and result.shape[self.batch] == count:
            return list(np.moveaxis(result, self.batch, 0))
        return [result]


def _candidates(graph: onnx.GraphProto, node: str | None, path: Path) -> list[onnx.ValueInfoProto]:
    import onnx

    if node is None or any(info.name == node for info in graph.output):
        return [info for info in graph.output if node in (None, info.name)]
    found = [node for each in graph.node if node in each.output]
    found = found or [next(filter(None, each.output)) for each in graph.node if each.name == node]
    if len(found) != 1:
        raise ValueError(f"{path} has {len(found)} layers called {node!r}; `recntk inspect` lists names and uids.")
    return [info for info in graph.value_info if info.name == found[0]] or [onnx.ValueInfoProto(name=found[0])]


def _narrow(graph: onnx.GraphProto, choices: list[onnx.ValueInfoProto], fed: Collection[str]) -> None:
    """Leave one output and what it needs. Losses and metrics lose, since they need labels as well."""
    from cntk._onnx.graphs import needed_nodes

    def drawbacks(info: onnx.ValueInfoProto) -> tuple[int, bool]:
        read = needed_nodes(graph.node, [info.name])[1]
        misfits = sum((each.name in read) != (each.name in fed) for each in fed_inputs(graph))
        return misfits, not leading_axes(graph, info)

    output = min(choices, key=drawbacks)
    nodes, read = needed_nodes(graph.node, [output.name])
    kept = {"node": nodes, "output": [output], "input": [info for info in graph.input if info.name in read]}
    for key, parts in kept.items():
        graph.ClearField(key)
        getattr(graph, key).extend(parts)


class RuntimeBackend:
    """Runs items together where the batch axis is free and the output is seen to have it, and else one at a time."""

    def __init__(self, path: Path, node: str | None, fed: Collection[str]) -> None:
        runtime = require("onnxruntime", "onnx", "Running an ONNX or Paddle model")
        from cntk._onnx.files import weights_folder

        model = open_onnx(path)
        graph, self._path, has_choice = model.graph, path, node is None and len(model.graph.output) > 1
        _narrow(graph, _candidates(graph, node, path), fed)
        ends = [_End(graph, info) for info in fed_inputs(graph)]
        self._lengths = {f"{end.port.name}_lengths": end.port.name for end in ends if end.port.is_sequence}
        self._lengths = {e.port.name: self._lengths[e.port.name] for e in ends if e.port.name in self._lengths}
        self._inputs = [end for end in ends if end.port.name not in self._lengths]
        self._output = _End(graph, graph.output[0])
        if not self._inputs:
            raise ValueError(f"{node or path} does not depend on any input; choose a layer with --node.")
        self.inputs, self.output = [end.port for end in self._inputs], self._output.port
        leading = self._output.sizes[:1]
        is_own = leading != [1] and all(end.sizes[:1] != leading for end in self._inputs)
        if is_own and any(each.op_type in _SELECTING for each in graph.node):
            # Detections are given like the steps of a sequence.
            self._output.batch = None
            self.output = Port(self.output.name, tuple(-1 for _ in self._output.sizes[1:]), is_sequence=True)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.notes = [f"computing {self.output.name!r}; choose another layer with --node"] * has_choice
        size = self._output.batch_size
        self._is_free = isinstance(size, str) and bool(size) and all(end.batch_size == size for end in self._inputs)
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        folder = str(weights_folder(path))
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            self._session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no narrower base.
            raise ValueError(f"ONNX Runtime cannot load {path}: {error}") from error

    def run(self, items: Sequence[Sequence[Any]]) -> Sequence[np.ndarray]:
        """The output for each item of a batch."""
        runs = itertools.groupby(zip(*items, strict=True), lambda row: [x.shape for x in row])
        groups = [list(alike) for _, alike in runs]
        groups = groups if self._is_free else [[row] for group in groups for row in group]
        return [result for group in groups for result in self._run_together(group)]

    def _run_together(self, rows: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
        columns = dict(zip((port.name for port in self.inputs), zip(*rows, strict=True), strict=True))
        feed = {end.port.name: end.packed(columns[end.port.name]) for end in self._inputs}
        feed |= {name: np.array([len(x) for x in columns[own]], np.int64) for name, own in self._lengths.items()}
        try:
            (result,) = self._session.run(None, feed)
        except Exception as error:
            shapes = ", ".join(str(array.shape) for array in feed.values())
            raise ValueError(f"{self._path} cannot run on this data, of shape {shapes}: {error}") from error
        results = self._output.unpacked(np.asarray(result), len(rows))
        if len(results) != len(rows):
            return [result for row in rows for result in self._run_together([row])]
        return results

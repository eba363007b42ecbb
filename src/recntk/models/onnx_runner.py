"""Running batches of items in ONNX Runtime, along whichever axes the model has for them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._onnx import ports
from cntk._onnx.graphs import all_nodes
from cntk._onnx.runtime import Session
from recntk.models.model import Batch
from recntk.spec import Port

_SELECTING = ("NonMaxSuppression", "NonZero", "Compress")
Row = Sequence[np.ndarray]
"""An item of each input, or of each output."""


def described(port: ports.Port) -> Port:
    """An input or output in the terms that all forms share."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.element_type).name if port.element_type else None
    shape = UNKNOWN_SHAPE if port.sizes is None else port.sample_shape
    return Port(port.name, shape, dtype, port.dynamic_axes, uid=port.name)


def _batch_axis(port: ports.Port) -> int | None:
    return port.dynamic_axes.index("batch") if "batch" in port.dynamic_axes else None


def _batch_size(port: ports.Port) -> int | str:
    """A number if the file fixes it, and else its name."""
    axis = _batch_axis(port)
    return 1 if axis is None or port.sizes is None else port.sizes[axis]


def _packed(port: ports.Port, items: Sequence[np.ndarray]) -> np.ndarray:
    axis, dtype = _batch_axis(port), port.dtype if port.element_type else np.dtype(np.float32)
    data = np.asarray(items[0]) if axis is None else np.stack(items, axis)
    with np.errstate(invalid="ignore"):
        typed = data.astype(dtype)
    if dtype.kind in "iub" and (typed != data).any():
        raise ValueError(f"The input {port.name!r} takes {dtype}, and its data has other numbers.")
    return typed


def _unpacked(port: ports.Port, result: np.ndarray, count: int) -> list[np.ndarray]:
    axis = _batch_axis(port)
    return list(np.moveaxis(result, axis, 0)) if axis is not None and result.shape[axis] == count else [result]


class Runner:
    """Runs items together where the batch axis is free and the outputs are seen to have it, and else one at a time."""

    def __init__(self, model: onnx.ModelProto, title: str, folder: Path | None) -> None:
        self._model, self._title, self._folder = model, title, folder
        given = ports.input_ports(model.graph)
        sequences = {f"{port.name}_lengths": port.name for port in given if "sequence" in port.dynamic_axes}
        self._lengths = {port.name: sequences[port.name] for port in given if port.name in sequences}
        self._inputs = [port for port in given if port.name not in self._lengths]
        self._outputs = list(map(self._with_detections_as_steps, ports.output_ports(model.graph)))
        self.inputs, self.outputs = (
            [dataclasses.replace(described(port), shape=port.sample_shape) for port in side]
            for side in (self._inputs, self._outputs)
        )
        size, *others = map(_batch_size, (*self._outputs, *self._inputs))
        # These ops take their scale from all that they are given, so an item's result would depend on its neighbours.
        is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in all_nodes(model.graph.node))
        self._is_free = isinstance(size, str) and bool(size) and set(others) <= {size} and not is_dynamic

    def _with_detections_as_steps(self, output: ports.Port) -> ports.Port:
        leading = (output.sizes or ())[:1]
        is_own = leading != (1,) and all((port.sizes or ())[:1] != leading for port in self._inputs)
        if is_own and any(node.op_type in _SELECTING for node in self._model.graph.node):
            return dataclasses.replace(output, dynamic_axes=("sequence",))
        return output

    @functools.cached_property
    def _session(self) -> Session:
        if texts := [port.name for port in self._outputs if port.element_type == onnx.TensorProto.STRING]:
            raise ValueError(f"The output {texts[0]!r} of {self._title} is text; choose a layer with --node.")
        return Session(self._model, self._title, folder=self._folder)

    def run(self, batch: Batch) -> Batch:
        """For each output, its item for each item of a batch."""
        runs = itertools.groupby(zip(*batch, strict=True), lambda row: [x.shape for x in row])
        groups = [list(alike) for _, alike in runs]
        groups = groups if self._is_free else [[row] for group in groups for row in group]
        return list(zip(*(row for group in groups for row in self._run_together(group)), strict=True))

    def _run_together(self, rows: Sequence[Row]) -> list[Row]:
        columns = dict(zip((port.name for port in self._inputs), zip(*rows, strict=True), strict=True))
        feed = {port.name: _packed(port, columns[port.name]) for port in self._inputs}
        feed |= {name: np.array([len(x) for x in columns[own]], np.int64) for name, own in self._lengths.items()}
        session = self._session
        try:
            tensors = session.run(feed)
        except RuntimeError as error:
            shapes = ", ".join(str(array.shape) for array in feed.values())
            raise ValueError(f"{self._title} cannot run on this data, of shape {shapes}: {error.__cause__}") from error
        results = [_unpacked(port, np.asarray(x), len(rows)) for port, x in zip(self._outputs, tensors, strict=True)]
        if any(len(items) != len(rows) for items in results):
            return [result for row in rows for result in self._run_together([row])]
        return list(zip(*results, strict=True))

"""Running a model, or one node, in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from cntk._base.extras import require

_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger")
"""Each has the zero point of its data as its third input."""


def _multiplies_signed_bytes(graph: onnx.GraphProto) -> bool:
    """Whether an integer product has int8 data. Those have no kernel for weights that are made unsigned."""
    zeros = {name for node in graph.node if node.op_type in _PRODUCTS for name in node.input[2:3]}
    return any(tensor.name in zeros and tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.initializer)


class Session:
    """A model that is loaded on the processor. Whatever fails raises RuntimeError, which calls the model `subject`.

    `folder` holds the external data of a model that is not given by its path. With `threads` 0 it uses every core.
    Without `optimize`, each node runs as it is written.
    """

    def __init__(
        self,
        model: onnx.ModelProto | str | os.PathLike[str],
        subject: str = "it",
        *,
        folder: str | os.PathLike[str] | None = None,
        threads: int = 0,
        optimize: bool = True,
    ) -> None:
        runtime = require("onnxruntime", "onnx", "Running an ONNX or Paddle model")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if isinstance(model, onnx.ModelProto) and not _multiplies_signed_bytes(model.graph):
            # Without this, sums of 8-bit products overflow on processors that have AVX2 and no VNNI.
            options.add_session_config_entry("session.x64quantprecision", "1")
        if not optimize:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if folder is not None:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.fspath(folder))
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else os.fspath(model)
        try:
            self._session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no narrower base.
            raise RuntimeError(f"ONNX Runtime cannot load {subject}: {error}") from error
        self._subject = subject
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        """Compute the named outputs, or else all of them."""
        try:
            return self._session.run(outputs, dict(feeds))
        except Exception as error:
            raise RuntimeError(f"ONNX Runtime cannot run {self._subject}: {error}") from error


def evaluate_node(node: onnx.NodeProto, feeds: Mapping[str, np.ndarray], opset: int) -> list[np.ndarray]:
    """Run one node on constants. Outputs without a name are left out."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "constant", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    return Session(model, threads=1, optimize=False).run(feeds)


def evaluate_op(op: str, inputs: Sequence[np.ndarray | None], opset: int, **attributes: Any) -> np.ndarray:
    """The result of an op that has one. An input that is left out is None."""
    names = ["" if x is None else f"input{place}" for place, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    return evaluate_node(helper.make_node(op, names, ["output"], **attributes), feeds, opset)[0]

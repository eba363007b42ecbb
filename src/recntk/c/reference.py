"""ONNX Runtime as the judge: it folds constant nodes, and gives the results that compiled models must match."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
from onnx import helper


class Reference:
    """A model loaded in ONNX Runtime. Its failures become RuntimeError."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no narrower base.
            raise RuntimeError(f"ONNX Runtime refuses it: {error}") from error

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Compute every output."""
        try:
            return self._session.run(None, dict(feeds))
        except Exception as error:
            raise RuntimeError(f"ONNX Runtime cannot run it: {error}") from error


def evaluate_node(node: onnx.NodeProto, feeds: Mapping[str, np.ndarray], opset: int) -> list[np.ndarray]:
    """Run one node on constants. Outputs without a name are left out."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "constant", inputs, outputs)
    return Reference(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)).run(feeds)

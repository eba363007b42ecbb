"""Saving a model with inputs and outputs as a case in ONNX's test layout: `test_<name>/test_data_set_0/*.pb`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import cntk as C
from cntk._base.extras import require
from cntk.tests.onnx_verify_helper import get_onnx_test_runner_callscript as get_onnx_test_runner_callscript
from cntk.tests.onnx_verify_helper import verify_results_with_onnxruntime

onnx = require("onnx", "onnx", "Saving an ONNX test case")

CNTK_FREEDIM_AXIS_DENOTATION = C.FreeDimension
DIM_SIZE_FOR_NON_BATCH_OPS = 1


def is_list_of_sparse(data: Any) -> bool:
    """Whether this is a list of SciPy matrices."""
    return isinstance(data, list) and scipy.sparse.issparse(data[0])


def sparse_to_dense(sparse_data: Sequence[Any]) -> np.ndarray:
    """Sparse sequences of one length as one array."""
    return np.stack([sequence.toarray() for sequence in sparse_data])


def transpose_dynamic_axis(data: np.ndarray) -> np.ndarray:
    """Swap batch and time, which ONNX has the other way round."""
    return data.swapaxes(0, 1)


def get_sequence_axis_index(output_variable: Any) -> int:
    """The place of the sequence axis in a variable's data, or else of its first free size; -1 if it has neither."""
    marks = [axis.is_sequence_axis for axis in output_variable.dynamic_axes]
    return _first(marks + [size == C.FreeDimension for size in output_variable.shape])


def get_onnx_free_dimension_index(onnx_value_info_proto: Any) -> int:
    """The same for an input or output of an exported graph."""
    return _first([size.dim_param.startswith("Sequence") for size in onnx_value_info_proto.type.tensor_type.shape.dim])


def _first(marks: list[bool]) -> int:
    return marks.index(True) if any(marks) else -1


def _have_moved(*places: int) -> bool:
    return min(places) >= 0 and len(set(places)) > 1


def compare_model_for_output_data_transpose(model_output: Any, loaded_model_output: Any) -> bool:
    """Whether two variables have time in different places."""
    return _have_moved(*map(get_sequence_axis_index, (model_output, loaded_model_output)))


def compare_output_for_data_transpose(variable: Any, onnx_value_info_proto: Any) -> bool:
    """Whether a variable and its counterpart in an exported graph have time in different places."""
    return _have_moved(get_sequence_axis_index(variable), get_onnx_free_dimension_index(onnx_value_info_proto))


def find_onnx_value_info_proto_with_matching_name(
    onnx_outputs: Sequence[Any], cntk_output_uid: str, fallback_onnx_output: Any
) -> Any:
    """The port of this name, or else the first whose name begins so, or else the fallback."""
    candidates = [port for port in onnx_outputs if port.name.startswith(cntk_output_uid)]
    return min(candidates, key=lambda port: port.name != cntk_output_uid, default=fallback_onnx_output)


def save_cntk_data_as_onnx_tensor(file_path: Any, variable: Any, data: Any, onnx_value_info_proto: Any) -> None:
    """Write a variable's data with the name, element type and order of axes of its counterpart."""
    port = onnx_value_info_proto
    dense = sparse_to_dense(data) if is_list_of_sparse(data) else data.toarray() if hasattr(data, "toarray") else data
    array = np.asarray(dense, onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
    array = transpose_dynamic_axis(array) if compare_output_for_data_transpose(variable, port) else array
    onnx.save_tensor(onnx.numpy_helper.from_array(array, port.name), os.fspath(file_path))


def save_test_data(
    model: Any, onnx_model: Any, test_data_path: Any, input_data: Any, output_data: Any, name: str, tmpdir: Any
) -> None:
    """Write a data set, and raise AssertionError unless ONNX Runtime gives its outputs. Does nothing without a graph.

    Several inputs are a list in the order of `model.arguments`, and several outputs a dictionary as from `eval`.
    """
    if onnx_model is None:
        return
    inputs = input_data if len(model.arguments) != 1 else [input_data]
    outputs = [output_data[output] for output in model.outputs] if len(model.outputs) > 1 else [output_data]
    graph = onnx_model.graph
    sides = {"input": (model.arguments, inputs, graph.input), "output": (model.outputs, outputs, graph.output)}
    for role, columns in sides.items():
        for index, row in enumerate(zip(*columns, strict=True)):
            save_cntk_data_as_onnx_tensor(Path(test_data_path, f"{role}_{index}.pb"), *row)
    if verify_results_with_onnxruntime(name, tmpdir):
        raise AssertionError(f"ONNX Runtime does not give the saved outputs of {name}.")


def create_and_populate_onnx_test_case_with_model_conversion(
    model: Any,
    tmpdir: Any,
    name: str,
    loaded_model: Any,
    resave: bool = True,
    bypass_load_into_cntk: bool = False,
    use_external_files_to_store_parameters: bool = False,
) -> tuple[Any, Any, str, str]:
    """Make a case's folders. Gives the model loaded from ONNX, the ONNX graph, and the two folders.

    With a `loaded_model`, that is handed back, and nothing is exported unless `bypass_load_into_cntk` is set.
    """
    case, graph = Path(os.fspath(tmpdir), f"test_{name}"), None
    data_set, path = case / "test_data_set_0", case / f"{name}.onnx"
    data_set.mkdir(parents=True, exist_ok=True)
    if loaded_model is None or bypass_load_into_cntk:
        model.save(path, C.ModelFormat.ONNX, use_external_files_to_store_parameters)
        graph = onnx.load(path)
    if loaded_model is None:
        loaded_model = C.load_model(path)
        if resave:
            loaded_model.save(case.with_name(f"{name}_resave.onnx"), C.ModelFormat.ONNX)
    return loaded_model, graph, str(case), str(data_set)


def save_onnx_model_with_validation_data(
    tmpdir: Any,
    model: Any,
    data: Sequence[Any],
    name: str,
    device: Any = None,
    use_external_files_to_store_parameters: bool = False,
) -> None:
    """Write and check a whole case. `data` has an item for each argument."""
    _, graph, _, folder = create_and_populate_onnx_test_case_with_model_conversion(
        model, tmpdir, name, model, False, True, use_external_files_to_store_parameters
    )
    results = model.eval(dict(zip(model.arguments, data, strict=True)), device=device)
    save_test_data(model, graph, folder, data[0] if len(data) == 1 else data, results, name, tmpdir)

"""Converting a Paddle model to an ONNX file, with its check."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from cntk._onnx.files import write_onnx
from recntk.converting.checking import Case, CheckFailed, check_model
from recntk.formats.paddle.cases import made_up_inputs, read_case, run_paddle
from recntk.formats.paddle.convert import convert_parts, paths_of, read_program
from recntk.formats.paddle.files import ModelFiles
from recntk.outputs import MODEL, check_output


def _signature(graph: onnx.GraphProto) -> list[str]:
    lines = []
    for role, value in [*(("input", item) for item in graph.input), *(("output", item) for item in graph.output)]:
        kind = value.type.tensor_type
        sizes = (str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?" for dim in kind.shape.dim)
        lines.append(
            f"  {role:6} {value.name}: {onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)}[{', '.join(sizes)}]"
        )
    return lines


def _cases(files: ModelFiles, graph: onnx.GraphProto, expect: Path | None, python: str | None) -> dict[str, Case]:
    """What to compare with, by the name of its source. Paddle gets the inputs in `expect`, if there is one."""
    cases = {} if expect is None else {str(expect): Case(*read_case(expect, graph))}
    if python is not None:
        feeds = made_up_inputs(graph) if expect is None else cases[str(expect)].feeds
        sequences = [name for name, declared in read_program(files).inputs.items() if declared.is_sequence]
        cases["PaddlePaddle"] = Case(feeds, run_paddle(python, files, feeds, sequences))
    return cases


def write_checked(
    files: ModelFiles,
    path: Path,
    *,
    opset: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    expect: Path | None = None,
    python: str | None = None,
    external: bool = False,
    tolerance: float | None = None,
) -> list[str]:
    """Write a model if it passes the check, and return the lines of a report."""
    check_output(path, itertools.chain([expect, python], paths_of(files)), MODEL)
    skeleton, arrays = convert_parts(files, opset, shapes)
    cases = _cases(files, skeleton.graph, expect, python)
    errors: list[float] = []

    def check(draft: Path) -> None:
        errors.append(check_model(draft, list(cases.values()), tolerance))

    try:
        write_onnx(path, skeleton, arrays, external, check)
    except CheckFailed as error:
        raise CheckFailed(f"{path} was not written, because {error}.") from error
    if cases:
        verdict = f"It is valid, and agrees with {' and '.join(cases)} in ONNX Runtime. Largest error: {errors[0]:.2g}."
    else:
        verdict = "It is valid and loads in ONNX Runtime. Values were not compared: give --expect or --paddle for that."
    wrote = f"Wrote {path} (opset {skeleton.opset_import[0].version})."
    return [wrote, *_signature(skeleton.graph), *skeleton.doc_string.splitlines(), verdict]

"""Turns what the user names as a model into ONNX."""

from __future__ import annotations

import os
from collections.abc import Sequence

import onnx
import onnx.inliner

from cntk._formats.models import file_format
from cntk._onnx_export.options import Options
from recntk.converting.checking import CheckFailed
from recntk.converting.graphs import check_exported, export_file
from recntk.formats.paddle.files import is_paddle
from recntk.models import refuse_ell, to_onnx


def _read(path: str | os.PathLike[str], outputs: Sequence[str], check: bool) -> onnx.ModelProto:
    refuse_ell(path)
    if is_paddle(path) or file_format(path) == "onnx":
        return to_onnx(path, outputs=outputs)
    exported = export_file(path, Options(), outputs, drop_criteria=True)
    try:
        if check:
            check_exported(exported)
    except CheckFailed as error:
        raise CheckFailed(f"{path}: on its way through ONNX, {error}. To go on anyway, use --no-check.") from error
    return exported.whole()


def open_model(
    source: onnx.ModelProto | str | os.PathLike[str], outputs: Sequence[str] = (), check: bool = False
) -> onnx.ModelProto:
    """Read a model, and expand the functions that it defines.

    Of a CNTK model it takes the `outputs` so named, or else the predictions. `check` tests their ONNX form.
    """
    if isinstance(source, onnx.ModelProto) and outputs:
        raise ValueError("outputs can only be chosen for a CNTK model")
    model = source if isinstance(source, onnx.ModelProto) else _read(source, outputs, check)
    return onnx.inliner.inline_local_functions(model) if model.functions else model

"""Turns what the user names as a model into ONNX."""

from __future__ import annotations

import os
from collections.abc import Sequence

import onnx

from cntk._onnx.graphs import inlined
from recntk import models
from recntk.check import CheckFailed
from recntk.convert import checked_onnx


def open_model(
    source: onnx.ModelProto | str | os.PathLike[str], outputs: Sequence[str] = (), check: bool = False
) -> onnx.ModelProto:
    """Read a model, and expand the functions that it defines.

    It takes the `outputs` so named, or else the predictions. `check` tests the ONNX form of a CNTK model.
    """
    model = models.open_model(source).select(outputs)
    try:
        return inlined(checked_onnx(model) if check else model.as_onnx())
    except CheckFailed as error:
        advice = "To go on anyway, use --no-check"
        raise CheckFailed(f"{model.title}: on its way through ONNX, {error}. {advice}.") from error

"""A translated model in which some ops are only placeholders. It can be described, and cut before those."""

# ruff: noqa: D102 (`Model` describes the methods)
from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from recntk.models.onnx import OnnxModel, Output


class PartialModel(OnnxModel):
    """The placeholders are the nodes outside ONNX's own domain. `failure` is the message for whatever needs them."""

    def __init__(self, failure: str, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._failure = failure

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"{self._failure} The layers before that can be used; `recntk inspect` lists them.")

    run = as_onnx = onnx_parts = as_function = _refuse

    def cut(self, results: Sequence[Output]) -> OnnxModel:  # type: ignore[override]
        part = super().cut(results)
        return self._refuse() if any(node.domain for node in part.as_onnx().graph.node) else part

"""The choices in exporting a model."""

from __future__ import annotations

from dataclasses import dataclass

OLDEST_OPSET, DEFAULT_OPSET = 13, 18


@dataclass(frozen=True)
class Options:
    """What the ONNX model's inputs and outputs are like, and which ops it may use."""

    opset: int = DEFAULT_OPSET
    lengths: bool = False
    """Take the length of each sequence as a further input, so that those of a batch may differ."""
    sparse_as_indices: bool = False
    """Take a one-hot sparse input as the place of each one."""
    classic: bool = False
    """Use CNTK 2.7's names and its batch of 1, and keep a node for every name."""

"""A Paddle graph as plain data, whichever format it was read from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, helper

MAX_GRAPH_BYTES = 1 << 29
"""The largest graph file that is read. Weights are in other files."""
MAX_NESTING = 12
"""How deep branches and loops may lie within each other."""
MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What a graph raises whose parts are missing or of the wrong kind."""

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
DTYPE_CODES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8", 21: "int8",
    22: "bfloat16",
}  # fmt: skip


def dtype_of(given: int | str) -> np.dtype:
    """The element type that a ProgramDesc gives by number, and PIR by name."""
    name = DTYPE_CODES.get(given) if isinstance(given, int) else given
    if name not in DTYPE_CODES.values():
        raise ValueError(f"the element type {given!r} is not supported")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


@dataclass(frozen=True)
class Declared:
    """The type of an input or a parameter."""

    dtype: np.dtype
    shape: tuple[int, ...]
    """Negative sizes are free."""
    is_sequence: bool = False
    """Whether the rows are the steps of sequences (Fluid's LoD)."""


@dataclass
class Op:
    """One operation. A slot holds the names of variables; PIR's slots are named "0", "1" and so on."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any]
    blocks: list[list[Op]] = field(default_factory=list)
    """The bodies of control flow."""


@dataclass
class Program:
    """The ops in order. A variable may be assigned more than once."""

    is_pir: bool
    release: int = 3_000_000
    """The Paddle that saved it, such as 2_006_002 for 2.6.2. Some ops changed their results between releases."""
    ops: list[Op] = field(default_factory=list)
    inputs: dict[str, Declared] = field(default_factory=dict)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    """For each output, its name and the variable that holds it."""
    parameters: dict[str, Declared] = field(default_factory=dict)
    """Those that the weight files hold."""
    declared: dict[str, Declared] = field(default_factory=dict)
    """A ProgramDesc's variables. Their types tell apart ops whose results changed between releases."""

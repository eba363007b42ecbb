"""Collects the ONNX nodes of a network. Every value holds real numbers: a quantized tensor is rounded where it is made.

TensorFlow's images have their channels last, and ONNX's windows want them first. Each is moved only when it must be.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from recntk.formats.tflite.network import MOST_BYTES, Tensor

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Graph:
    """`name` begins the names of what is added next."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, np.ndarray] = {}
        self.name = ""
        self._values: dict[Tensor, dict[bool, str]] = {}
        """Each tensor's name with its channels first, or as it is. The one that was computed comes first."""
        self._names: set[str] = set()
        self._bytes = 0

    def unique(self, name: str) -> str:
        """Reserve a name, with a number if it is taken."""
        while not name or name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def add(self, op: str, *operands: Any, result: str = "", **attributes: Any) -> str:
        """Add a node. An operand is a name, None, an array, a list of integers or a float."""
        inputs = [x or "" if x is None or isinstance(x, str) else self.constant(x) for x in operands]
        result = result or self.unique(f"{self.name}/{op}")
        self.nodes.append(helper.make_node(op, inputs, [result], result, **attributes))
        return result

    def constant(self, values: Any) -> str:
        """Add an initializer."""
        array = np.asarray(values, getattr(values, "dtype", np.float32 if isinstance(values, float) else np.int64))
        if (total := self._bytes + array.nbytes) > MOST_BYTES:
            raise ValueError("the weights take more than 2 GiB")
        name, self._bytes = self.unique(f"{self.name}/constant"), total
        self.arrays[name] = array.copy()
        return name

    def stored(self, x: Tensor, order: Sequence[int] | None = None) -> str:
        """A constant's real values. `order` lists its axes, counting any that it lacks in front."""
        order = list(range(len(x.shape)) if order is None else order)
        spare = len(order) - len(x.shape)
        values = known(x).reshape((1,) * spare + x.shape).transpose(order)
        if not x.scale.size:
            return self.constant(values.astype(np.float32) if values.dtype.kind == "f" else values)
        along: dict[str, Any] = {"axis": order.index(x.axis + spare)} if x.scale.size > 1 else {}
        return self.add("DequantizeLinear", values, x.scale.squeeze(), x.zero.astype(x.dtype).squeeze(), **along)

    def is_first(self, x: Tensor | None) -> bool:
        """Whether a tensor was computed with its channels first."""
        return x in self._values and next(iter(self._values[x]))

    def value(self, x: Tensor | None, first: bool = False) -> str:
        """The name of a tensor as it is, or with its channels `first`."""
        if x is None or (x.data is None and x not in self._values):
            raise ValueError(f"nothing before it computes its input {x and x.name!r}")
        if x.data is not None:
            return self.stored(x, TO_FIRST if first else None)
        forms = self._values[x]
        if first not in forms:
            forms[first] = self.add("Transpose", forms[not first], perm=TO_FIRST if first else TO_LAST)
        return forms[first]

    def put(self, x: Tensor, value: str, first: bool = False) -> None:
        """Say what computes a tensor."""
        if x.scale.size:
            if not 0 < x.scale[0] < np.inf or x.zero[0].astype(x.dtype) != x.zero[0]:
                raise ValueError(f"the tensor {x.name!r} has the scale {x.scale[0]} and the zero point {x.zero[0]}")
            if x.dtype.itemsize > 1:
                raise ValueError(f"the tensor {x.name!r} is quantized to {x.dtype}, and only 8 bits are supported")
            rounding = self.constant(x.scale[0]), self.constant(x.zero[0].astype(x.dtype))
            value = self.add("DequantizeLinear", self.add("QuantizeLinear", value, *rounding), *rounding)
        self._values[x] = {first: value}


def known(x: Tensor | None) -> np.ndarray:
    """The stored values of an input that must be constant."""
    if x is None or x.data is None:
        raise ValueError(f"its input {x and x.name!r} must be constant")
    return x.data

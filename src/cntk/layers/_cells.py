"""The step functions of recurrent networks, and the stabilizer that they use."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from cntk import ops
from cntk._base.options import default_override_or, option
from cntk._base.shapes import INFERRED, as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.variables import Parameter
from cntk.initializer import glorot_uniform


@Function
def identity(keep: Any) -> Any:
    """The layer that hands on its input."""
    return keep


def Stabilizer(steepness: float = 4, enable_self_stabilization: Any = default_override_or(True), name: str = "") -> Any:
    """A layer that scales its input by one learnt positive factor, which starts at 1. If not enabled, `identity`."""
    if not option(Stabilizer, "enable_self_stabilization", enable_self_stabilization):
        return identity
    alpha = Parameter((), math.log(math.expm1(steepness)) / steepness, name="alpha")
    factor = ops.softplus(alpha, steepness)
    return BlockFunction("Stabilizer", name)(lambda x: factor * x)


class _Cell:
    """The parameters that all cells have. They are made in CNTK's order, because each takes the next random seed."""

    def __init__(self, layer: Callable[..., Any], shape: Any, cell_shape: Any, **options: Any) -> None:
        chosen = {key: option(layer, key, value) for key, value in options.items()}
        sizes, cell_sizes = as_shape(shape), as_shape(shape if cell_shape is None else cell_shape)
        if len(sizes) != 1 or len(cell_sizes) != 1:
            raise ValueError(f"{layer.__name__}: shape and cell_shape must be vectors, got {sizes} and {cell_sizes}.")
        self.size, self.width, self.is_projected = sizes[0], cell_sizes[0], cell_shape is not None
        self.activation = chosen["activation"] or identity
        self._init, self._init_bias, self._stabilized = chosen["init"], chosen["init_bias"], chosen[_STABILIZED]

    def weight(self, name: str, *shape: int) -> Parameter:
        return Parameter(shape, self._init, name=name)

    def gate_weights(self, from_input: int, from_state: int) -> tuple[Parameter, Parameter, Parameter]:
        """The bias, input weights and state weights of that many gates, side by side."""
        bias = Parameter(from_input * self.width, self._init_bias, name="b")
        weights = self.weight("W", INFERRED, from_input * self.width)
        return bias, weights, self.weight("H", self.size, from_state * self.width)

    def gates(self, stacked: Any, count: int) -> list[Function]:
        return [ops.slice(stacked, -1, index * self.width, (index + 1) * self.width) for index in range(count)]

    def stabilizer(self, name: str) -> Any:
        return Stabilizer(enable_self_stabilization=self._stabilized, name=f"{name}_stabilizer")

    def projection(self) -> Callable[[Any], Any]:
        """The way from the cell's width to the size of the output."""
        if not self.is_projected:
            return lambda hidden: hidden
        matrix, stabilize = self.weight("P", self.width, self.size), self.stabilizer("P")
        return lambda hidden: ops.times(stabilize(hidden), matrix)


_STABILIZED = "enable_self_stabilization"


def LSTM(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = default_override_or(ops.tanh),
    use_peepholes: Any = default_override_or(False),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """One step of a long short-term memory, `(dh, dc, x) -> (h, c)`, for use in `Recurrence` or `Fold`.

    With `cell_shape` the cell has that size and its output is projected to `shape`. The weights hold the input gate,
    the candidate, the forget gate and the output gate, in that order.
    """
    options = {"activation": activation, "init": init, "init_bias": init_bias, _STABILIZED: enable_self_stabilization}
    cell = _Cell(LSTM, shape, cell_shape, **options)
    b, W, H = cell.gate_weights(4, 4)
    peephole_names = ("Ci", "Cf", "Co") if option(LSTM, "use_peepholes", use_peepholes) else ()
    peepholes = {key: cell.weight(key, cell.width) for key in peephole_names}
    project = cell.projection()
    scale_dh, scale_dc, scale_c = map(cell.stabilizer, ("dh", "dc", "c"))

    def gate(drive: Any, peephole: str, memory: Any) -> Function:
        return ops.sigmoid(drive + peepholes[peephole] * memory if peepholes else drive)

    def step(dh: Any, dc: Any, x: Any) -> tuple[Any, Any]:
        admit, candidate, keep, emit = cell.gates(b + ops.times(x, W) + ops.times(scale_dh(dh), H), 4)
        seen = scale_dc(dc)
        c = gate(keep, "Cf", seen) * dc + gate(admit, "Ci", seen) * cell.activation(candidate)
        return project(gate(emit, "Co", scale_c(c)) * cell.activation(c)), c

    return BlockFunction("LSTM", name)(step)


def GRU(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = default_override_or(ops.tanh),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """One step of a gated recurrent unit, `(dh, x) -> h`. The reset gate acts before the product with `H1`."""
    options = {"activation": activation, "init": init, "init_bias": init_bias, _STABILIZED: enable_self_stabilization}
    cell = _Cell(GRU, shape, cell_shape, **options)
    if cell.width != cell.size:
        raise ValueError(f"GRU: the gates act on the state, so cell_shape must equal shape {shape}, got {cell_shape}.")
    b, W, H = cell.gate_weights(3, 2)
    H1 = cell.weight("H1", cell.size, cell.width)
    project, scale_dh = cell.projection(), cell.stabilizer("dh")

    def step(dh: Any, x: Any) -> Any:
        state = scale_dh(dh)
        *from_input, drive = cell.gates(b + ops.times(x, W), 3)
        from_state = cell.gates(ops.times(state, H), 2)
        update, reset = (ops.sigmoid(left + right) for left, right in zip(from_input, from_state, strict=True))
        candidate = cell.activation(drive + ops.times(state * reset, H1))
        return project((1 - update) * candidate + update * state)

    return BlockFunction("GRU", name)(step)


def RNNStep(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = default_override_or(ops.sigmoid),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """One step of a plain recurrent network, `(dh, x) -> activation(x @ W + dh @ H + b)`."""
    options = {"activation": activation, "init": init, "init_bias": init_bias, _STABILIZED: enable_self_stabilization}
    cell = _Cell(RNNStep, shape, cell_shape, **options)
    b, W, H = cell.gate_weights(1, 1)
    project, scale_dh = cell.projection(), cell.stabilizer("dh")

    def step(dh: Any, x: Any) -> Any:
        return project(cell.activation(ops.times(x, W) + ops.times(scale_dh(dh), H) + b))

    return BlockFunction("RNNStep", name)(step)


def RNNUnit(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = default_override_or(ops.sigmoid),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """The older name of `RNNStep`."""
    warnings.warn("RNNUnit is an older spelling; use cntk.layers.RNNStep.", DeprecationWarning, stacklevel=2)
    options = {"activation": activation, "init": init, "init_bias": init_bias, _STABILIZED: enable_self_stabilization}
    return RNNStep(shape, cell_shape, name=name, **{key: option(RNNUnit, key, each) for key, each in options.items()})

"""The parts from which recurrent layers are made: cells, the stabilizer, and declarations that close a loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from cntk import ops
from cntk._base.axes import BATCH, SEQUENCE
from cntk._base.borrowed import borrowed
from cntk._base.deprecation import renamed, warn_older
from cntk._base.options import default_override_or, option
from cntk._base.shapes import INFERRED, as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.variables import Parameter, Variable, as_variable
from cntk.initializer import glorot_uniform
from cntk.layers import _common

__all__ = [
    "GRU", "LSTM", "ForwardDeclaration", "Input", "Placeholder", "RNNStep", "RNNUnit", "Stabilizer",
    "UntestedBranchError", "identity",
]  # fmt: skip
__getattr__ = borrowed(
    globals(),
    "BlockFunction Constant Function InferredDimension Parameter _as_tuple alias combine default_override_or division "
    "get_default_override glorot_uniform placeholder sigmoid slice softplus tanh times",
)

# Libraries with layers of their own import these.
_INFERRED = _common.INFERRED_SHAPE
_get_initial_state_or_default = _common.as_state
_initializer_for = _common.ranked
_inject_name = _common.named


@Function
def identity(keep: Any) -> Any:
    """The layer that hands on its input."""
    return keep


def Stabilizer(steepness: float = 4, enable_self_stabilization: Any = default_override_or(True), name: str = "") -> Any:
    """A layer that multiplies its input by one learned positive factor, which starts at 1.

    The factor is `softplus(alpha, steepness)`, for a scalar parameter `alpha`.

    Args:
        steepness: The larger it is, the closer the factor follows `alpha` while that is positive.
        enable_self_stabilization: If False, the layer is `identity`. By default True. Follows `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Stabilizer()(C.input_variable(2)).eval(np.float32([[3, 4]])).round(2)
        array([[3., 4.]], dtype=float32)
    """
    if not option(Stabilizer, "enable_self_stabilization", enable_self_stabilization):
        return identity
    alpha = Parameter((), math.log(math.expm1(steepness)) / steepness, name="alpha")
    factor = ops.softplus(alpha, steepness)
    return BlockFunction("Stabilizer", name)(lambda x: factor * x)


class _Cell:
    """The parameters that all cells have. They are made in CNTK's order, because each takes the next random seed."""

    def __init__(self, layer: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self._options = options = _common.resolved(layer, arguments)
        shape, cell_shape = options["shape"], options["cell_shape"]
        sizes, cell_sizes = as_shape(shape), as_shape(shape if cell_shape is None else cell_shape)
        if len(sizes) != 1 or len(cell_sizes) != 1:
            raise ValueError(f"{layer.__name__}: shape and cell_shape must be vectors, got {sizes} and {cell_sizes}.")
        self.size, self.width, self.is_projected = sizes[0], cell_sizes[0], cell_shape is not None
        self.activation = options["activation"] or identity

    def weight(self, name: str, *shape: int) -> Parameter:
        return Parameter(shape, self._options["init"], name=name)

    def gate_weights(self, from_input: int, from_state: int) -> tuple[Parameter, Parameter, Parameter]:
        """The bias, input weights and state weights of that many gates, side by side."""
        bias = Parameter(from_input * self.width, self._options["init_bias"], name="b")
        weights = self.weight("W", INFERRED, from_input * self.width)
        return bias, weights, self.weight("H", self.size, from_state * self.width)

    def gates(self, stacked: Any, count: int) -> list[Function]:
        return [ops.slice(stacked, -1, index * self.width, (index + 1) * self.width) for index in range(count)]

    def stabilizer(self, name: str) -> Any:
        enabled = self._options["enable_self_stabilization"]
        return Stabilizer(enable_self_stabilization=enabled, name=f"{name}_stabilizer")

    def projection(self) -> Callable[[Any], Any]:
        """The way from the cell's width to the size of the output."""
        if not self.is_projected:
            return lambda hidden: hidden
        matrix, stabilize = self.weight("P", self.width, self.size), self.stabilizer("P")
        return lambda hidden: ops.times(stabilize(hidden), matrix)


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
    """One step of a long short-term memory, `(dh, dc, x) -> (h, c)`, for `Recurrence` or `Fold` to run.

        i, g, f, o = split(x @ W + dh @ H + b)
        c = sigmoid(f) * dc + sigmoid(i) * activation(g)
        h = sigmoid(o) * activation(c)

    `dh` and `dc` are the states of the step before. The parameters `W`, `H` and `b` hold the four parts side by side
    along their last axis, in this order; PyTorch has `f` before `g`.

    All arguments but the shapes and `name` follow `default_options`.

    Args:
        shape: The size of the state `h`, which is the output.
        cell_shape: The size of the cell `c`. If given, a matrix `P` projects `h` from it to `shape`. By default it is
            `shape`.
        activation: The function for the candidate and the cell. By default `tanh`.
        use_peepholes: Whether the gates also see the cell, through the vectors `Ci`, `Cf` and `Co`. By default not.
        init: What the weights start from: an initializer or a number. By default `glorot_uniform()`.
        init_bias: What `b` starts from, for all four parts. By default 0.
        enable_self_stabilization: Whether a `Stabilizer` scales the state where it meets weights. By default not.
        name: A name by which to find the layer in a model.

    Examples:
        >>> model = C.layers.Recurrence(C.layers.LSTM(8))(C.sequence.input_variable(3))
        >>> model.shape, sorted((each.name, each.shape) for each in model.parameters)
        ((8,), [('H', (8, 32)), ('W', (3, 32)), ('b', (32,))])
    """
    cell = _Cell(LSTM, locals())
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
    """One step of a gated recurrent unit, `(dh, x) -> h`, for `Recurrence` or `Fold` to run.

        z, r, g = split(x @ W + b)
        z, r = sigmoid((z, r) + split(dh @ H))
        h = (1 - z) * activation(g + (r * dh) @ H1) + z * dh

    `dh` is the state of the step before, and `W`, `H`, `H1` and `b` are the parameters. The reset gate `r` acts before
    the product with `H1`; in PyTorch it acts after.

    All arguments but the shapes and `name` follow `default_options`.

    Args:
        shape: The size of the state `h`, which is the output.
        cell_shape: If given, it must equal `shape`, and `h` is multiplied by a further matrix `P`.
        activation: The function for the candidate. By default `tanh`.
        init: What the weights start from: an initializer or a number. By default `glorot_uniform()`.
        init_bias: What `b` starts from. By default 0.
        enable_self_stabilization: Whether a `Stabilizer` scales the state where it meets weights. By default not.
        name: A name by which to find the layer in a model.

    Examples:
        >>> model = C.layers.Fold(C.layers.GRU(8))(C.sequence.input_variable(3))
        >>> model.shape, sorted((each.name, each.shape) for each in model.parameters)
        ((8,), [('H', (8, 16)), ('H1', (8, 8)), ('W', (3, 24)), ('b', (24,))])
    """
    cell = _Cell(GRU, locals())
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
    """One step of a plain recurrent network, `(dh, x) -> activation(x @ W + dh @ H + b)`, for `Recurrence` or `Fold`.

    `dh` is the state of the step before, and `W`, `H` and `b` are the parameters. All arguments but the shapes and
    `name` follow `default_options`.

    Args:
        shape: The size of the state `h`, which is the output.
        cell_shape: If given, the step computes this many units, and a matrix `P` projects them to `shape`.
        activation: The function for the new state. By default `sigmoid`.
        init: What the weights start from: an initializer or a number. By default `glorot_uniform()`.
        init_bias: What `b` starts from. By default 0.
        enable_self_stabilization: Whether a `Stabilizer` scales the state where it meets weights. By default not.
        name: A name by which to find the layer in a model.

    Examples:
        >>> step = C.layers.RNNStep(1, activation=C.relu, init=2)
        >>> C.layers.Recurrence(step)(C.sequence.input_variable(1)).eval([np.float32([[1], [1]])])
        [array([[2.],
               [6.]], dtype=float32)]
    """
    cell = _Cell(RNNStep, locals())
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
    """The older name of `RNNStep`. It gives a DeprecationWarning.

    Args:
        shape: The size of the state `h`, which is the output.
        cell_shape: If given, the step computes this many units, and a matrix `P` projects them to `shape`.
        activation: The function for the new state. By default `sigmoid`.
        init: What the weights start from: an initializer or a number. By default `glorot_uniform()`.
        init_bias: What `b` starts from. By default 0.
        enable_self_stabilization: Whether a `Stabilizer` scales the state where it meets weights. By default not.
        name: A name by which to find the layer in a model.
    """
    warn_older("RNNUnit", "cntk.layers.RNNStep")
    return RNNStep(**_common.resolved(RNNUnit, locals()))


def ForwardDeclaration(name: str = "forward_declaration") -> Any:
    """A placeholder for a value that is defined later, for a loop that `Recurrence` cannot express.

    Use it through `sequence.past_value` or `future_value`, and then close the loop with its `resolve_to(value)`.

    Args:
        name: A name for the placeholder.

    Examples:
        >>> x, later = C.sequence.input_variable(1), C.layers.ForwardDeclaration()
        >>> total = x + C.sequence.past_value(later)
        >>> later.resolve_to(total)
        >>> total.eval([np.float32([[1], [2], [3]])])
        [array([[1.],
               [3.],
               [6.]], dtype=float32)]
    """
    declared: Any = ops.placeholder(name=name)
    declared.resolve_to = functools.partial(_resolve, declared)
    return declared


def _resolve(declared: Variable, var: Any) -> None:
    value = as_variable(var)
    value.owner.replace_placeholders({declared: value})


def UntestedBranchError(name: str) -> NoReturn:
    """Raise NotImplementedError for a case that a layer does not support.

    Args:
        name: A description of the case, for the message.
    """
    raise NotImplementedError(f"This case is not supported: {name}")


def Input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = True,
    is_sparse: bool = False,
    dynamic_axes: Any = (BATCH, SEQUENCE),
    name: str = "",
) -> Variable:
    """The older spelling of `cntk.sequence.input_variable`.

    Args:
        shape: The shape of one sample.
        dtype: The type of its elements.
        needs_gradient: Whether gradients with respect to it can be asked for.
        is_sparse: Whether its data is sparse.
        dynamic_axes: Its dynamic axes, by default the batch axis and the sequence axis.
        name: The variable's name.
    """
    warn_older("Input", "cntk.sequence.input_variable")
    return ops.input_variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


Placeholder = renamed("Placeholder", "cntk.placeholder", ops.placeholder)

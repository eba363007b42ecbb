"""Replacing `optimized_rnnstack` by ordinary recurrent layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk import layers, ops
from cntk._base.options import default_options
from cntk._base.shapes import is_concrete
from cntk._function.function import BlockFunction, Function
from cntk._graph.primitives.recurrence import Cell, unpack_weights
from cntk._graph.variables import Stored, Variable, source_of
from cntk.misc.converter import convert

__all__ = ["convert_optimized_rnnstack"]


def _gru(cell: Cell, name: str) -> Function:
    """cuDNN's GRU resets the state after multiplying it and `layers.GRU` before, so that layer cannot stand in."""
    names = ("W", "H", "b", "bH")
    w, h, b, state_bias = (ops.parameter(init=part.T.copy(), name=key) for key, part in zip(names, cell, strict=True))
    size = cell.from_state.shape[1]

    @BlockFunction("CudnnGRU", name)
    def step(state: Any, x: Any) -> Any:
        fresh, old = ops.times(x, w) + b, ops.times(state, h) + state_bias
        gates = ops.sigmoid(fresh[: 2 * size] + old[: 2 * size])
        candidate = ops.tanh(fresh[2 * size :] + gates[:size] * old[2 * size :])
        return candidate + gates[size:] * (state - candidate)

    return step


def _recurrence(kind: str, cell: Cell, backwards: bool, name: str) -> Function:
    """One direction of one layer, with a copy of the cell's weights."""
    size = cell.from_state.shape[1]
    if kind == "gru":
        return layers.Recurrence(_gru(cell, name), go_backwards=backwards, initial_state=0)
    common: dict[str, Any] = {"enable_self_stabilization": False, "name": name}
    if kind == "lstm":
        step = layers.LSTM(size, activation=ops.tanh, use_peepholes=False, **common)
        # The layer has the candidate before the forget gate.
        order = np.arange(4 * size).reshape(4, size)[[0, 2, 1, 3]].ravel()
    else:
        step = layers.RNNStep(size, activation=ops.relu if kind == "rnnReLU" else ops.tanh, **common)
        order = np.arange(size)
    recurrence = layers.Recurrence(step, go_backwards=backwards, initial_state=0)
    # Applying the layer once gives W its shape.
    recurrence(ops.sequence.input_variable(cell.from_input.shape[1]))
    step.W.value, step.H.value = cell.from_input[order].T, cell.from_state[order].T
    step.b.value = (cell.input_bias + cell.state_bias)[order]
    return recurrence


def _layers(stack: Function, weights: Variable, width: int) -> list[list[Function]]:
    """The recurrences of each layer."""
    if not isinstance(weights, Stored):
        raise ValueError(f"The weights of {stack} must be a parameter or constant to be converted, got {weights}.")
    attrs = stack.attributes
    tags = ("fw", "bw") if attrs["bidirectional"] else ("",)
    with default_options(dtype=stack.output.dtype):
        built = [
            [
                _recurrence(attrs["recurrentOp"], cell, tag == "bw", f"{stack.name}_{tag}{depth}")
                for tag, cell in zip(tags, cells, strict=True)
            ]
            for depth, cells in enumerate(unpack_weights(weights.value.astype(stack.output.dtype), attrs, width))
        ]
    return built if weights.is_parameter else [[each.clone("freeze") for each in layer] for layer in built]


def convert_optimized_rnnstack(cudnn_model: Function) -> Function:
    """A model with `Recurrence` layers in place of each `optimized_rnnstack`.

    The layers get copies of the weights. Stacks that shared their weights still do.

    Args:
        cudnn_model: The model, applied to an input of known shape. It is left as it is.
    """
    made: dict[Any, list[list[Function]]] = {}

    def is_stack(item: Any) -> bool:
        return isinstance(item, Function) and item.op_name == "OptimizedRNNStack"

    def replacement(stack: Function) -> Function:
        x, weights = stack.inputs
        if not is_concrete(x.shape):
            raise ValueError(f"{stack} cannot be converted before the shape of its input is known.")
        settings = (stack.attributes[key] for key in ("recurrentOp", "hiddenSize", "numLayers", "bidirectional"))
        key = (source_of(weights), *settings)
        if key not in made:
            made[key] = _layers(stack, source_of(weights), x.shape[0] if x.shape else 1)
        result: Any = x if x.shape else ops.reshape(x, (1,))
        for layer in made[key]:
            states = [recurrence(result) for recurrence in layer]
            result = ops.splice(*states) if len(states) > 1 else states[0]
        return ops.alias(result, stack.name) if stack.name else result

    return convert(cudnn_model, is_stack, replacement)

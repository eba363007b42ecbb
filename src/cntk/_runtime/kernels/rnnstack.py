"""The kernel of OptimizedRNNStack, on PyTorch's fused recurrent functions."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.primitives.rnnstack import Cell, unpack_weights
from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.kernels.selecting import layout_or_single
from cntk._runtime.schedule import Schedule
from cntk._values.layout import Layout

_FUSED: dict[str, Run] = {"lstm": torch.lstm, "gru": torch.gru, "rnnTanh": torch.rnn_tanh, "rnnReLU": torch.rnn_relu}
_LEAST_FILL = 0.35
"""The share of real frames from which padding costs less than oneDNN's LSTM, which needs it, saves."""

# cuDNN copies weights that are not in its own buffer, which is cheap beside the recurrence, and says so on each call.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous", module=__name__)


def _fused(kind: str, layers: list[list[Cell]], data: tuple[Tensor, ...], count: int, training: bool) -> Tensor:
    """Run from a zero state on `(frames by step,)`, or on `(packed rows, sequences per step)`."""
    ways, hidden = len(layers[0]), layers[0][0].from_state.shape[1]
    zeros = data[0].new_zeros(len(layers) * ways, count, hidden)
    weights = [piece for layer in layers for cell in layer for piece in cell]
    settings: list[Any] = [True, len(layers), 0.0, training, ways == 2, *[False] * (len(data) == 1)]
    return _FUSED[kind](*data, (zeros, zeros) if kind == "lstm" else zeros, weights, *settings)[0]


def _packed(kind: str, layers: list[list[Cell]], rows: Tensor, layout: Layout, context: Context) -> Tensor:
    schedule = Schedule.of(layout, False, context)
    data = (rows.index_select(0, schedule.by_step), torch.tensor(schedule.counts))
    return _fused(kind, layers, data, layout.count, context.training).index_select(0, schedule.by_sequence)


def _padded(kind: str, layers: list[list[Cell]], rows: Tensor, layout: Layout, context: Context) -> Tensor:
    """Each direction on its own, with the padding after the frames, where it reaches no result."""

    def one_way(cell: Cell, x: Tensor, backwards: bool) -> Tensor:
        def places() -> np.ndarray:
            sequence, step = layout.sequence_of_row, layout.step_of_row
            return (layout.lengths[sequence] - 1 - step if backwards else step) * layout.count + sequence

        index = context.index(layout, ("time-major", backwards), places)
        frames = x.new_zeros(layout.longest * layout.count, x.shape[1]).index_copy_(0, index, x)
        states = _fused(
            kind, [[cell]], (frames.view(layout.longest, layout.count, -1),), layout.count, context.training
        )
        return states.flatten(0, 1).index_select(0, index)

    for layer in layers:
        rows = torch.cat([one_way(cell, rows, bool(way)) for way, cell in enumerate(layer)], 1)
    return rows


@kernel("OptimizedRNNStack", layouts=True)
def _stack(instruction: Instruction, context: Context) -> Run:
    attrs, width = instruction.attrs, math.prod(instruction.inputs[0].shape)
    kind = attrs["recurrentOp"]

    def run(x: Tensor, weights: Tensor, given: Layout | None, _: None) -> Tensor:
        layout, on_cpu = layout_or_single(given, len(x)), x.device.type == "cpu"
        if layout.starts is not None:
            raise RuntimeError(
                f"optimized_rnnstack keeps no state between minibatches, but sequence {layout.starts.argmin()} is "
                "marked as going on. misc.convert_optimized_rnnstack makes a model that does."
            )
        dtype = torch.promote_types(x.dtype, torch.float32) if on_cpu else x.dtype
        layers = unpack_weights(weights.to(dtype), attrs, width, torch.split)
        has_onednn = context.tuned and on_cpu and kind == "lstm" and dtype == torch.float32
        # Sequences of one length reach oneDNN as they are.
        way = _padded if has_onednn and _LEAST_FILL <= layout.rows / (layout.count * layout.longest) < 1 else _packed
        return way(kind, layers, x.reshape(-1, width).to(dtype), layout, context).to(x.dtype)

    return run

"""Kernels for delays outside any loop, for moving data to another's dynamic axes, and for OptimizedRNNStack."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._graph.primitives.recurrence import Cell, unpack_weights
from cntk._lower.program import Instruction
from cntk._runtime.delays import Delay, Schedule
from cntk._runtime.kernel import Context, Run, dense, kernel
from cntk._runtime.kernels.sequences import layout_or_single
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_LEAST_FILL = 0.5
"""The share of real frames in what the kernel is given, so memory and time follow the number of frames."""


def _stretches(counts: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the steps into runs that are full enough. Each has under half the sequences of the one before."""
    while len(counts):
        is_full = counts.cumsum() >= _LEAST_FILL * counts[0] * np.arange(1, len(counts) + 1)
        stretch, counts = np.split(counts, [is_full.sum()])
        yield stretch


def run_lstm(
    frames: Tensor, counts: Sequence[int], states: Sequence[Tensor], weights: Sequence[Tensor], training: bool
) -> Tensor:
    """The outputs for frames in step order, with `counts` at each step, from two states `[1, sequences, size]`.

    This runs on oneDNN's kernel, which takes only sequences of one length.
    Padding comes after a sequence's end, so it changes nothing, and a sequence that goes on has had none.
    """
    stretches, outputs = list(_stretches(np.array(counts))), []
    parts = frames.split([int(stretch.sum()) for stretch in stretches]) if len(stretches) > 1 else [frames]
    for stretch, part in zip(stretches, parts, strict=True):
        steps, lanes = len(stretch), int(stretch[0])
        places = torch.from_numpy(np.flatnonzero(np.arange(lanes) < stretch[:, None]))
        cells = part.new_zeros(steps * lanes, part.shape[1]).index_copy_(0, places, part).view(steps, lanes, -1)
        states = [state[:, :lanes] if state.shape[1] > lanes else state for state in states]
        padded, *states = torch.lstm(cells, states, list(weights), True, 1, 0.0, training, False, False)
        outputs.append(padded.flatten(0, 1).index_select(0, places))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def align(rows: Tensor, own: Layout | None, layout: Layout, context: Context) -> Tensor:
    """Rows for `layout`: the same ones if the lengths agree, else each sequence's single row repeated."""
    if own is not None and own.same_lengths(layout):
        return rows
    if len(rows) != layout.count or (own is not None and own.count != layout.count):
        given = f"{len(rows)} items" if own is None else f"sequences of lengths {own.lengths.tolist()}"
        raise ValueError(f"Data with {given} cannot be matched to sequences of lengths {layout.lengths.tolist()}.")
    return rows.index_select(0, context.index(layout, "sequence_of_row", lambda: layout.sequence_of_row))


@kernel("ReconcileDynamicAxis", layouts=True, sparse=True, any_size=True)
def _reconcile(instruction: Instruction, context: Context) -> Run:
    has_rows = instruction.inputs[0].is_dynamic

    def run(x: Tensor | Sparse, like: Tensor | Sparse, own: Layout | None, layout: Layout | None) -> Tensor | Sparse:
        count = like.shape[0]
        if not has_rows:
            return dense(x, context).expand(count, *x.shape)
        if layout is not None:
            return x if own is not None and own.same_lengths(layout) else align(dense(x, context), own, layout, context)
        if x.shape[0] != count:
            raise ValueError(f"Data with {x.shape[0]} samples cannot be matched to a minibatch of {count}.")
        return x

    return run


@kernel("PastValue", "FutureValue", layouts=True)
def _delay(instruction: Instruction, context: Context) -> Run:
    delay, shape = Delay(instruction, context), instruction.output.shape
    widened = (slice(None), *[None] * (len(shape) - instruction.inputs[0].rank))

    def run(x: Tensor, initial: Tensor, layout: Layout, initial_layout: Layout | None) -> Tensor:
        x = x[widened].expand(-1, *shape)
        history = delay.history(initial, initial_layout, layout, shape)
        if not delay.backwards:
            # Taken now, as `x` may be the caller's own buffer.
            tail = delay.tail(x, history, layout)
            delay.keep(layout, lambda: tail)
        return delay.shift(x, history, layout)

    return run


_FUSED: dict[str, Run] = {"lstm": torch.lstm, "gru": torch.gru, "rnnTanh": torch.rnn_tanh, "rnnReLU": torch.rnn_relu}


def _packed(kind: str, layers: list[list[Cell]], rows: Tensor, layout: Layout, context: Context) -> Tensor:
    schedule, ways = Schedule.of(layout, False, context), len(layers[0])
    zeros = rows.new_zeros(len(layers) * ways, layout.count, layers[0][0].from_state.shape[1])
    weights = [piece for layer in layers for cell in layer for piece in cell]
    data = (rows.index_select(0, schedule.by_step), torch.tensor(schedule.counts))
    settings = (True, len(layers), 0.0, context.training, ways == 2)
    outputs = _FUSED[kind](*data, (zeros, zeros) if kind == "lstm" else zeros, weights, *settings)[0]
    return outputs.index_select(0, schedule.by_sequence)


def _on_onednn(layers: list[list[Cell]], rows: Tensor, layout: Layout, context: Context) -> Tensor:
    """Each layer and direction of an LSTM on its own."""

    def one_way(cell: Cell, x: Tensor, backwards: bool) -> Tensor:
        schedule = Schedule.of(layout, backwards, context)
        zeros = x.new_zeros(1, layout.count, cell.from_state.shape[1])
        outputs = run_lstm(x.index_select(0, schedule.by_step), schedule.counts, [zeros, zeros], cell, context.training)
        return outputs.index_select(0, schedule.by_sequence)

    for layer in layers:
        rows = torch.cat([one_way(cell, rows, bool(way)) for way, cell in enumerate(layer)], 1)
    return rows


@kernel("OptimizedRNNStack", layouts=True)
def _stack(instruction: Instruction, context: Context) -> Run:
    attrs, width = instruction.attrs, math.prod(instruction.inputs[0].shape)
    kind = attrs["recurrentOp"]
    if context.device.type():
        # cuDNN copies weights that are not in its own buffer, which is cheap here, and says so on each call.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous", module=__name__)

    def run(x: Tensor, weights: Tensor, given: Layout | None, _: None) -> Tensor:
        layout, on_cpu = layout_or_single(given, len(x)), x.device.type == "cpu"
        if layout.starts is not None:
            raise RuntimeError(
                f"optimized_rnnstack keeps no state between minibatches, but sequence {layout.starts.argmin()} is "
                "marked as going on. misc.convert_optimized_rnnstack makes a model that does."
            )
        dtype = torch.promote_types(x.dtype, torch.float32) if on_cpu else x.dtype
        layers = unpack_weights(weights.to(dtype), attrs, width, torch.split)
        rows = x.reshape(-1, width).to(dtype)
        if context.tuned and on_cpu and kind == "lstm" and dtype == torch.float32 and layout.is_ragged:
            return _on_onednn(layers, rows, layout, context).to(x.dtype)
        # Sequences of one length reach oneDNN as they are.
        return _packed(kind, layers, rows, layout, context).to(x.dtype)

    return run

"""Checking that operands with the same dynamic axes have the same rows, where the program does not make sure of it.

Two selections may declare one axis and pick different numbers of frames, and a batch may meet the last frames of
another number of sequences. Kernels would broadcast a single row silently, or pair frames of different sequences.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from cntk._graph.user import USER
from cntk._lower.program import Instruction, LayoutSlot, Slot
from cntk._values.batches import Batch
from cntk._values.layout import Layout

_COMPARE_FOR_THEMSELVES = frozenset(
    {
        *("PastValue", "FutureValue", "FusedLSTM", "ReconcileDynamicAxis", "ToSequenceLikeOp"),
        *("PackedIndex", "GatherPacked", "ScatterPacked", "ForwardBackward", "EditDistanceError"),
        USER.name,
    }
)
"""Ops whose operands may differ in their rows, and whose kernels refuse what does not fit."""

Check = tuple[Callable[..., None], tuple[Slot | LayoutSlot | None, ...]]


class Agreement:
    """Follows where each slot's rows come from. Most programs have one source, and get no check at all."""

    def __init__(self) -> None:
        self._batches: dict[Slot, Hashable] = {}
        self._compared: set[frozenset[Hashable]] = set()

    def _source(self, slot: Slot) -> Hashable:
        # Inputs with the same axes have been compared before the program runs, but not what an earlier part gave.
        is_handed_on = slot.origin is None or slot.origin.is_output
        return slot.layout or self._batches.get(slot, slot if is_handed_on else slot.spec.axes)

    def checks(self, instruction: Instruction) -> list[Check]:
        """The calls to make before an instruction. Instructions must be given in the program's order."""
        dynamic = [slot for slot in instruction.inputs if slot.is_dynamic]
        for output in instruction.outputs:
            if output.is_dynamic and output.layout is None:
                alike = [slot for slot in dynamic if slot.layout is None] or dynamic
                # A user function may regroup the batch.
                self._batches[output] = self._source(alike[-1]) if alike and instruction.op != USER.name else output
        return [] if instruction.op in _COMPARE_FOR_THEMSELVES else list(self.between(dynamic))

    def between(self, slots: Sequence[Slot]) -> Iterator[Check]:
        """A call for each pair of these slots that share their axes, unless their rows are known to agree."""
        first_on: dict[Any, Slot] = {}
        for slot in slots:
            first = first_on.setdefault(slot.spec.axes, slot)
            pair = frozenset(map(self._source, (first, slot)))
            if len(pair) > 1 and pair not in self._compared:
                self._compared.add(pair)
                if slot.layout:
                    yield functools.partial(_same_lengths, first, slot), (first.layout, slot.layout)
                else:
                    yield functools.partial(_same_count, first, slot), (first, slot)


def check_arguments(slots: Iterable[Slot], batches: Sequence[Batch]) -> None:
    """Arguments with the same dynamic axes must agree on their sizes. Others may be regrouped within the graph."""
    first_on: dict[Any, tuple[Slot, Any]] = {}
    for slot, (data, layout) in zip(slots, batches, strict=True):
        first, expected = first_on.setdefault(slot.spec.axes, (slot, layout or data))
        if layout is not None:
            _same_count(first, slot, expected.lengths, layout.lengths)
            _same_lengths(first, slot, expected, layout, " Give one of them its own axis.")
        elif slot.is_dynamic:
            _same_count(first, slot, expected, data)


def _title(slot: Slot) -> str:
    return repr(slot.origin) if slot.origin else "an intermediate result"


def _same_lengths(left: Slot, right: Slot, one: Layout, other: Layout, advice: str = "") -> None:
    if not one.same_lengths(other):
        raise ValueError(
            f"{_title(left)} and {_title(right)} share a sequence axis, but their sequences have the lengths "
            f"{one.lengths.tolist()} and {other.lengths.tolist()}.{advice}"
        )


def _same_count(left: Slot, right: Slot, one: Any, other: Any) -> None:
    if one.shape[0] != other.shape[0]:
        raise ValueError(
            f"The minibatch has {one.shape[0]} items for {_title(left)} but {other.shape[0]} for {_title(right)}."
        )

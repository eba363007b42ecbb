"""A function's compiled programs and the state that its recurrences carry from call to call."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from cntk._base.host import load_torch
from cntk._base.options import get_global_option
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE
from cntk._base.spans import span
from cntk._graph.nodes import Node
from cntk._graph.search import search_order
from cntk._graph.variables import Variable
from cntk._graph.walk import infer_types
from cntk._lower.execution import Carried, Pass, Setting
from cntk._lower.lowering import arguments_of, lower
from cntk._lower.program import Program
from cntk._lower.text import program_text
from cntk._runtime.layout_checks import check_arguments
from cntk._runtime.paths import current_path
from cntk._runtime.runner import Runner
from cntk._values.batches import Batch
from cntk._values.devices import DeviceDescriptor
from cntk._values.sparse import Sparse
from cntk._values.value import read_batch

Feeds = Mapping[Variable, tuple[Any, Any]]
"""For each argument, its data as the user gave it and its sequence start flags."""


class ProgramCache:
    """Runs variables of the graph below `root`. Each choice of outputs, mode and device is compiled once."""

    def __init__(self, root: Node) -> None:
        self._root = root
        self._programs: dict[tuple[Variable, ...], Program] = {}
        self._runners: dict[Any, Runner] = {}
        self.carried, self._carried_apart = Carried(), Carried()

    @span("forward")
    def run(
        self,
        outputs: tuple[Variable, ...],
        feeds: Feeds,
        device: DeviceDescriptor,
        wrt: tuple[Variable, ...] | None = None,
        lasting: bool = False,
        apart: bool = False,
    ) -> Pass:
        """Compute `outputs`: in training mode, and ready for their gradients, if `wrt` is given.

        The caller calls `finish` on the result once any backward pass is over. A `lasting` pass works on copies of
        the data, so that users can refill their arrays before they go backward. Calls that are `apart`, as tests are
        from training, carry their own state. Callers are `in_plain_modes`, when they go backward too.
        """
        program = self._programs.get(outputs) or self._lower(outputs, feeds)
        batches, sparse, extents = [], [], set()
        for variable in program.arguments:
            data, layout = batch = _read(variable, feeds, wrt or ())
            batches.append(Batch(data.copy(), layout) if lasting else batch)
            sparse.append(type(data) is Sparse)
            extents.add(layout or data.shape[:1])
        if len(extents) > 1:
            check_arguments(program.arguments.values(), batches)
        path = current_path()
        key = (program, wrt, device, path, apart, lasting, *sparse)
        runner = self._runners.get(key)
        if runner is None:
            # What is carried refers to the setting, so a plain reference back would be a cycle.
            carried, training = weakref.proxy(self._carried_apart if apart else self.carried), wrt is not None
            setting = Setting(device, training, path != "interpreter", carried, is_step=training and not lasting)
            runner = self._runners[key] = Runner(program, setting, wrt or (), sparse, path)
        return runner(batches)

    def explain_nan(
        self, outputs: tuple[Variable, ...], feeds: Feeds, device: DeviceDescriptor, carried: Mapping[Any, Any]
    ) -> str:
        """Where the NaN in the first output of the last training pass began. `carried` is a copy from before it."""
        load_torch()
        from cntk._runtime.diagnosis import explain_nan

        program = self._programs[outputs]
        batches = [_read(variable, feeds, ()) for variable in program.arguments]
        return explain_nan(self._root, program, batches, device, carried)

    def _check_own(self, outputs: Sequence[Variable]) -> None:
        others = [output for output in outputs if output not in self._root.outputs]
        own = set(search_order(self._root, -1)) if others else set()
        for output in others:
            if (output._node or output) not in own:
                raise ValueError(f"{output} is not part of this function; evaluate it on its own, or combine the two.")

    def _lower(self, outputs: tuple[Variable, ...], feeds: Feeds) -> Program:
        self._check_own(outputs)
        for variable in arguments_of(outputs):
            if variable.is_placeholder:
                raise ValueError(f"{variable} is still open; apply the function to an input, or replace it by one.")
            if INFERRED in variable.shape or variable.shape == UNKNOWN_SHAPE:
                seen = tuple(_read(variable, feeds, ()).data.shape[bool(variable.dynamic_axes) :])
                if variable.shape != UNKNOWN_SHAPE:
                    seen = tuple(
                        size if own == INFERRED else own for own, size in zip(variable.shape, seen, strict=True)
                    )
                variable._spec = variable._spec._replace(shape=seen)
        infer_types(self._root)
        self._programs[outputs] = lower(outputs)
        if get_global_option("program_trace_level", 0) > 0:
            print(program_text(self._programs[outputs]), file=sys.stderr)
        return self._programs[outputs]


def _read(variable: Variable, feeds: Feeds, wrt: tuple[Variable, ...]) -> Batch:
    if variable not in feeds:
        raise ValueError(f"No data was given for {variable}, which the requested outputs depend on.")
    batch = read_batch(variable, *feeds[variable])
    data, layout = batch
    if layout is not None and not layout.shortest:
        raise ValueError(f"The data for {variable} has an empty sequence, at position {layout.lengths.argmin()}.")
    if data.shape[:1] == (0,) and variable.dynamic_axes:
        raise ValueError(f"The minibatch for {variable} is empty.")
    if type(data) is Sparse and variable.needs_gradient and variable in wrt:
        # Its gradient is dense.
        return batch._replace(data=data.toarray())
    return batch

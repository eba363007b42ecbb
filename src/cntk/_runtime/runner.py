"""Giving each minibatch to native code if that can take it, and else to PyTorch, which is only then loaded."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.host import load_torch
from cntk._graph.variables import Variable
from cntk._lower.execution import Pass, Setting
from cntk._lower.program import Program
from cntk._lower.text import Remark, program_text
from cntk._native.programs import NativeProgram
from cntk._native.statements import Unsupported
from cntk._runtime.relay import Relay, has_python_ops
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.devices import CPU

if TYPE_CHECKING:
    from cntk._runtime.executable import Executable


class Runner:
    """Runs a program on batches given in the order of its arguments, of which the same ones are always sparse.

    The path depends on the program and the minibatch's sizes alone, so equal calls round alike.
    """

    def __init__(
        self, program: Program, setting: Setting, wrt: Sequence[Variable], sparse: Sequence[bool], path: str
    ) -> None:
        self._program, self._setting, self._wrt, self._sparse = program, setting, set(wrt), sparse
        self._native: NativeProgram | None = None
        self._executable: Executable | Relay | None = None
        self._stored: list[np.ndarray] = []
        self._declined: list[object] = []
        """The extents of the last minibatch that native code did not take, so that it is not asked again."""
        self._bound_at, self._refusal = -1, ""
        self._explained: dict[Remark, None] | None = {} if os.environ.get("RECNTK_EXPLAIN") else None
        self._compiles = setting.device == CPU and path in ("auto", "native")
        if not self._compiles:
            setting.decline(None, f"the path is {path!r}" if setting.device == CPU else "it runs on a GPU")
            return
        try:
            if has_python_ops(program):
                self._executable = Relay(program, self._wrt, sparse, setting, functools.partial(_part, setting, path))
            else:
                self._native = NativeProgram(program, self._wrt, sparse, setting)
        except Unsupported as reason:
            self._refusal = str(reason)
            setting.verdicts.clear()
            setting.decline(None, reason)

    def __call__(self, batches: Sequence[Batch]) -> Pass:
        """Run forward."""
        done = None
        if self._native is not None and not (self._declined and self._declined == _extents(batches)):
            if self._bound_at != NDArrayView.moves:
                self._stored = [variable.get_value().array() for variable in self._program.stored]
                self._bound_at = NDArrayView.moves
            done = self._native.run(batches, self._stored)
            if done is None:
                self._declined = _extents(batches)
        if done is None:
            done = (self._executable or self._load_kernels())(batches)
        if self._explained is not None:
            self._explain()
        return done

    def _load_kernels(self) -> Executable:
        load_torch()
        from cntk._runtime.executable import Executable
        from cntk._runtime.kernel import Context

        context, kind = Context(**vars(self._setting)), Executable
        if context.device != CPU:
            from cntk._runtime.gpu.executable import GpuExecutable

            kind = GpuExecutable
        self._executable = made = kind(self._program, context, self._wrt, self._sparse, self._compiles)
        return made

    def _explain(self) -> None:
        """Print the program with what runs as native code and why the rest does not, whenever that is news."""
        if self._explained != self._setting.verdicts:
            self._explained = dict(self._setting.verdicts)
            print(program_text(self._program, self._explained), end="\n\n", file=sys.stderr)


def _extents(batches: Sequence[Batch]) -> list[object]:
    return [(data.shape, layout) for data, layout in batches]


def _part(setting: Setting, path: str, program: Program, wrt: Sequence[Any], sparse: Sequence[bool]) -> Runner:
    """The runner for a part of a relay. It must be native, though a minibatch that does not suit goes to PyTorch."""
    runner = Runner(program, dataclasses.replace(setting, verdicts={}), wrt, sparse, path)
    if runner._refusal:
        raise Unsupported(runner._refusal)
    return runner

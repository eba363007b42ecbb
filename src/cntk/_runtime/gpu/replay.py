"""Replaying a function of tensors, and its backward pass, as CUDA graphs. The host then launches one thing, not all."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cntk._graph.blocks import PREFIX
from cntk._graph.user import USER
from cntk._lower.program import Instruction
from cntk._runtime.executable import gradients_of
from cntk._runtime.gpu.placement import read_on_host
from cntk._runtime.kernel import Context, NotReplayable, Run
from cntk._values.transfers import side_stream

_PLAIN_CALLS = 3
"""A case is recorded after so many. They also have cuDNN and cuBLAS set up, and kernels make their index tensors."""
_MOST_COUNTED, _MOST_RECORDED = 64, 32
_USING_THE_HOST = {
    *("OnHost", "OnDevice", "Assign", "RandomDistribution", USER.name),
    *(PREFIX + name for name in ("Fmod", "Index", "Integer", "WeightedSum")),
}
_turn = threading.RLock()

Draw = Callable[[], Tensor]


def can_replay(step: Instruction) -> bool:
    """Whether the instruction's kernel neither reads a tensor on the host nor has an effect there."""
    return not (step.op in _USING_THE_HOST or read_on_host(step) or step.attrs.get("blendTimeConstant"))


@dataclass
class _Case:
    """A function that is still called plainly. It stands for all later ones with its key."""

    function: Run
    calls: int = 0
    draws: list[tuple[Draw, torch.Size, torch.dtype]] = field(default_factory=list)

    def note(self, draw: Draw) -> Tensor:
        drawn = draw()
        self.draws.append((draw, drawn.shape, drawn.dtype))
        return drawn


@contextlib.contextmanager
def _watching(context: Context, draw: Callable[[Draw], Tensor], is_recording: bool) -> Iterator[None]:
    before, context.draw, context.is_recording = context.draw, draw, is_recording
    try:
        yield
    finally:
        context.draw, context.is_recording = before, False


def _is_tracked(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


class _Recording:
    """The graphs of one case, and the tensors that they read and write. Recording computes nothing."""

    def __init__(
        self, case: _Case, given: Sequence[Tensor], fixed: Sequence[Tensor], context: Context, pool: Any
    ) -> None:
        device = torch.device(context.device.torch_name)

        def recording(graph: torch.cuda.CUDAGraph) -> Any:
            return torch.cuda.graph(graph, pool, side_stream(device, "graphs"), capture_error_mode="thread_local")

        self.inputs = [x.detach().clone() for x in given]
        self.draws = [(draw, torch.empty(shape, dtype=dtype, device=device)) for draw, shape, dtype in case.draws]
        self.forward, self.backward, drawn = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), iter(self.draws)
        # New leaves, as autograd would join the stream on which the old ones were first used.
        pairs = zip([*self.inputs, *fixed], [*given, *fixed], strict=True)
        leaves = [own.data.requires_grad_(x.requires_grad) for own, x in pairs]
        with _watching(context, lambda draw: next(drawn)[1], True), torch.cuda.device(device):
            with recording(self.forward):
                results = case.function(*leaves)
            self.seeds = {at: torch.zeros_like(x) for at, x in enumerate(results) if _is_tracked(x)}
            found: Iterator[Tensor | None] = iter(())
            if self.seeds:
                with recording(self.backward):
                    roots, wanted = [results[at] for at in self.seeds], list(filter(_is_tracked, leaves))
                    found = iter(gradients_of(roots, list(self.seeds.values()), wanted, keep=False))
        self.gradients = [next(found, None) if leaf.requires_grad else None for leaf in leaves]
        self.results = [x.detach() if isinstance(x, Tensor) else x for x in results]
        self._kept = case.function
        """It holds the layouts, whose index tensors the graphs read."""


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *operands: Tensor) -> tuple[Any, ...]:
        ctx.recording = recording
        if recording.inputs:
            torch._foreach_copy_(recording.inputs, operands[: len(recording.inputs)])
        for draw, place in recording.draws:
            place.copy_(draw())
        recording.forward.replay()
        results = [x.clone() if isinstance(x, Tensor) else x for x in recording.results]
        plain = [x for at, x in enumerate(results) if isinstance(x, Tensor) and at not in recording.seeds]
        ctx.mark_non_differentiable(*plain)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        for at, seed in ctx.recording.seeds.items():
            seed.copy_(gradients[at])
        ctx.recording.backward.replay()
        return None, *[x if x is None else x.detach() for x in ctx.recording.gradients]


class Replays:
    """The graphs of one piece of a program. They share their memory, so each pass must be over before the next."""

    def __init__(self, context: Context) -> None:
        self._context, self._has_failed = context, False
        self._pool: Any = None
        self._cases: dict[Hashable, _Case] = {}
        self._recordings: dict[Hashable, _Recording] = {}
        self.has_replayed = False
        """Whether the last call was a replay."""

    def __call__(self, key: Hashable, function: Run, given: Sequence[Tensor], fixed: Sequence[Tensor] = ()) -> Any:
        """`function(*given, *fixed)`, which is a sequence. What is no tensor in it must follow from `key`.

        Functions with equal keys do the same. The tensors that are `fixed` are always the same ones, and not copied.
        """
        with _turn:
            self.has_replayed = False
            if self._has_failed or self._context.is_recording:
                return function(*given, *fixed)
            key = key, *[(x.shape, x.requires_grad) for x in given]
            if key not in self._recordings:
                case = self._cases[key] = self._cases.pop(key) if key in self._cases else _Case(function)
                if len(self._cases) > _MOST_COUNTED:
                    del self._cases[next(iter(self._cases))]
                if case.calls < _PLAIN_CALLS or not self._record(key, given, fixed):
                    return self._call(case, [*given, *fixed])
            self.has_replayed = True
            return _Replay.apply(self._recordings[key], *given, *fixed)

    def _call(self, case: _Case, operands: Sequence[Tensor]) -> Any:
        case.draws = []
        with _watching(self._context, case.note, False):
            results = case.function(*operands)
        case.calls += 1
        return results

    def _record(self, key: Hashable, given: Sequence[Tensor], fixed: Sequence[Tensor]) -> bool:
        if len(self._recordings) >= _MOST_RECORDED:
            return False
        try:
            self._pool = self._pool or torch.cuda.graph_pool_handle()
            self._recordings[key] = _Recording(self._cases.pop(key), given, fixed, self._context, self._pool)
        except NotReplayable:
            self._has_failed = True
        except RuntimeError as error:
            self._has_failed, cause = True, str(error).partition("\n")[0]
            warnings.warn(f"A model runs without CUDA graphs, as recording one failed: {cause}", RuntimeWarning, 1)
        return not self._has_failed

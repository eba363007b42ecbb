"""Rules for ops that move along a sequence, pick its frames, or trade it for a static axis."""

from __future__ import annotations

from cntk._graph.geometry import filters
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._graph.primitives.spatial import with_time
from cntk._lower.program import Instruction, Slot
from recntk.pytorch.code import literal
from recntk.pytorch.rules.table import rule
from recntk.pytorch.scope import Scope, Steps, Unsupported


def padded(scope: Scope, x: Slot) -> tuple[str, str]:
    """A tensor of sequences and its lengths. Each item of a plain batch counts as a sequence of one frame."""
    return (scope[x], scope.steps(x).lengths) if x.spec.is_sequence else (scope.let(f"{scope[x]}[:, None]"), "None")


def end_frame(scope: Scope, x: Slot, op: str) -> str:
    """The "FirstFrame" or "LastFrame" of each sequence."""
    if (x, op) in scope.facts.ends:
        return scope.facts.ends[x, op]
    return scope.let(f"{scope[x]}[:, 0]" if op == "FirstFrame" else f"last({scope[x]}, {scope.steps(x).lengths})")


@rule("FirstFrame", "LastFrame", on_frames=False)
def _end_frame(scope: Scope, step: Instruction, x: Slot) -> str:
    return end_frame(scope, x, step.op)


def adjoining_end(delay: Instruction) -> str:
    """The frame that a delay takes from an initial state that is a sequence."""
    return "LastFrame" if delay.op == "PastValue" else "FirstFrame"


def _history(scope: Scope, delay: Instruction) -> str:
    """The frames that a delay of several steps takes from a sequence, in the order in which it needs them."""
    initial = delay.inputs[1]
    x, lengths = scope.aligned(initial, delay.output.rank, 2), scope.steps(initial).lengths
    x = x if delay.op == "PastValue" else f"reverse({x}, {lengths})"
    return scope.let(f"tail({x}, {lengths}, {int(delay.attrs['offset'])})")


def initial_state(scope: Scope, delay: Instruction, lead: int, step: int = 0) -> str:
    """A delay's initial state at a step, as a tensor that broadcasts with a batch, or with `lead` 2 with sequences."""
    initial, rank = delay.inputs[1], delay.output.rank
    if not initial.spec.is_sequence:
        return scope.aligned(initial, rank, lead)
    if delay.attrs["offset"] > 1:
        return f"{_history(scope, delay)}[:, {step}]"
    frame = end_frame(scope, initial, adjoining_end(delay))
    return scope.reshaped(frame, (), (1,) * (rank - initial.rank + lead - 1), initial.rank)


@rule(*DELAYS, on_frames=False)
def delayed(scope: Scope, step: Instruction, x: Slot, initial: Slot) -> str:
    """A delay of whole sequences."""
    frames, lengths, offset = scope.aligned(x, step.output.rank, 2), scope.steps(x).lengths, int(step.attrs["offset"])
    if initial.spec.is_sequence and offset > 1:
        ordered = "{}" if step.op == "PastValue" else f"reverse({{}}, {lengths})"
        joined = f"splice([{_history(scope, step)}, {ordered.format(frames)}], {-1 - step.output.rank})"
        return ordered.format(scope.let(f"{joined}[:, :{-offset}]"))
    rest = (scope.number(initial) or initial_state(scope, step, 2)) + f", {offset}" * (offset > 1)
    return f"past_value({frames}, {rest})" if step.op == "PastValue" else f"future_value({frames}, {lengths}, {rest})"


@rule("ReconcileDynamicAxis", on_frames=False)
def _reconcile(scope: Scope, step: Instruction, x: Slot, like: Slot) -> str:
    sizes = ", -1" * x.rank
    if scope.lead(like) == 1:
        return scope[x] if x.is_dynamic else f"{scope[x]}.expand({scope[like]}.size(0){sizes})"
    if x.spec.is_sequence:
        return scope[x] if x.layout is like.layout else f"fit({scope[x]}, {scope.steps(like).size})"
    return f"{scope.aligned(x, x.rank, 2)}.expand(*{scope.steps(like).size}{sizes})"


@rule("Where", "StepRange", on_frames=False)
def _where(scope: Scope, step: Instruction, x: Slot) -> str:
    text, lengths = padded(scope, x)
    if step.op == "Where":
        call = f"steps_where({scope.reshaped(text, x.shape, ())}, {lengths})"
    else:
        call = "step_range({}, {}, {}, {})".format(text, lengths, *step.attrs["span"])
    steps, counts = scope.unpack(call, ["steps", "counts"])
    if step.new_layout:
        scope.facts.layouts[step.new_layout] = Steps(scope.let(f"{steps}.shape"), counts)
    scope.facts.indices[step.output] = steps if step.new_layout else scope.let(f"{steps}[:, 0]")
    return f"{scope.facts.indices[step.output]}.to({text}.dtype)"


@rule("PackedIndex", on_frames=False)
def _packed_index(scope: Scope, step: Instruction, source: Slot, places: Slot) -> str:
    """The value stays a step of a sequence, where CNTK makes it a row of the minibatch."""
    for reader in scope.facts.readers[step.output]:
        if not reader or reader.op not in ("GatherPacked", "ScatterPacked") or reader.inputs[1] is not step.output:
            raise Unsupported("as a number")
    if places in scope.facts.indices:
        return scope.facts.indices[places]
    steps = f"{scope.reshaped(scope[places], places.shape, ())}.long()"
    return f"masked({steps}, {scope.steps(places).lengths})" if places.spec.is_sequence else steps


def _steps(scope: Scope, index: Slot) -> str:
    if index not in scope.makers or scope.makers[index].op != "PackedIndex":
        raise Unsupported("by the numbers of rows in a minibatch")
    return scope[index]


@rule("GatherPacked", on_frames=False)
def _gather(scope: Scope, step: Instruction, x: Slot, index: Slot) -> str:
    if not x.is_dynamic:
        return f"{scope[x]}[{scope.reshaped(scope[index], index.shape, ())}.long()]"
    return f"take({padded(scope, x)[0]}, {_steps(scope, index)})"


@rule("ScatterPacked", on_frames=False)
def _scatter(scope: Scope, step: Instruction, x: Slot, index: Slot, like: Slot) -> str:
    if not like.spec.is_sequence:
        raise Unsupported("into a plain batch")
    steps = _steps(scope, index) + "[:, None]" * (not index.spec.is_sequence)
    return "scatter(masked({}, {}), {}, {})".format(*padded(scope, x), steps, scope.steps(like).size)


@rule("UnpackSequenceOp", on_frames=False)
def _unpack(scope: Scope, step: Instruction, x: Slot) -> list[str]:
    size, lengths = scope.steps(x)
    mask = [] if step.attrs[NO_MASK] else [f"unpack({scope[x]}.new_ones({size}), {lengths})"]
    return [f"unpack({scope[x]}, {lengths}, {literal(step.attrs[PADDING])})", *mask]


@rule("ToSequenceOp", on_frames=False)
def _to_sequence(scope: Scope, step: Instruction, x: Slot, given: Slot | None = None) -> str:
    while given and (maker := scope.makers.get(given)) and maker.op == "StopGradient":
        given = maker.inputs[0]
    lengths = (
        scope.facts.lengths.get(given) or scope.let(f"{scope[given]}.flatten().long()", "counts") if given else "None"
    )
    scope.facts.layouts[step.new_layout] = Steps(scope.let(f"{scope[x]}.shape[:2]"), lengths)
    return scope[x]


@rule("ToSequenceLikeOp", on_frames=False)
def _to_sequence_like(scope: Scope, step: Instruction, x: Slot, like: Slot) -> str:
    return f"fit({scope[x]}, {scope.steps(like).size})"


@rule("ConvolutionSequenceShape", on_frames=False)
def _convolved_lengths(scope: Scope, step: Instruction, kernel: Slot, x: Slot) -> str:
    slide = filters(step.attrs, kernel.shape, with_time(x.shape)).slides[1]
    lost = 1 if slide.auto_pad else slide.span - slide.lower - slide.upper
    lengths = scope.let("lengths_of({}, {})".format(*padded(scope, x)))
    counts = f"({lengths} - {lost}) // {slide.stride} + 1" if slide.stride > 1 else f"{lengths} - {lost - 1}"
    counts = scope.let(counts, "counts")
    scope.facts.lengths[step.output] = scope.steps(x).lengths if slide.stride == lost == 1 else counts
    return f"{counts}[:, None].to({scope[x]}.dtype)"

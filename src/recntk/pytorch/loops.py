"""Any loop, as a cell that `unroll` runs. One that goes backwards runs on reversed sequences, so none sees padding."""

from __future__ import annotations

from cntk._lower.program import Instruction, Loop, Slot
from recntk.pytorch.code import Member, Routine, literal, read_by, scheduled
from recntk.pytorch.rules import translate
from recntk.pytorch.rules.sequences import initial_state
from recntk.pytorch.scope import Scope


def in_order(scope: Scope, loop: Loop, x: str) -> str:
    """Sequences in the order in which a loop takes their steps, or from that order back."""
    if not loop.backwards or x in scope.facts.reversed:
        return scope.facts.reversed[x] if loop.backwards else x
    turned = scope.let(f"reverse({x}, {scope.facts.layouts[loop.layout].lengths})")
    scope.facts.reversed[turned] = x
    return turned


def last_steps(loop: Loop) -> list[Instruction]:
    """The instructions that give the states. They lie in the layer after which the loop is called."""
    return [step for step in loop.body if any(step.output is delay.inputs[0] for delay in loop.delays)][-1:]


def sequence_for(scope: Scope, loop: Loop, x: Slot) -> str:
    """A sequence from outside, in order. One on another axis is as long, or has a single frame."""
    text = scope[x] if x.layout is loop.layout else f"fit({scope[x]}, {scope.facts.layouts[loop.layout].size})"
    return in_order(scope, loop, text)


def first_state(
    scope: Scope, loop: Loop, delay: Instruction, like: str | None, step: int = 0, layers: bool = False
) -> str:
    """A delay's initial state for each sequence. `like` has its element type. `layers` puts an axis for one first."""
    initial, sizes = delay.inputs[1], [f"{like}.size(0)" if like else f"{scope.facts.layouts[loop.layout].size}[0]"]
    for dim, size in enumerate(delay.output.shape, -delay.output.rank):
        free = (x for x in (initial, *loop.captured) if x.rank >= -dim and x.shape[dim] < 0)
        sizes.append(str(size) if size > 0 else next((f"{scope[x]}.size({dim})" for x in free), "1"))
    sizes = ["1"] * layers + sizes
    if like and initial in scope.facts.numbers:
        number, shape = scope.facts.numbers[initial], ", ".join(sizes)
        return f"{like}.new_full(({shape},), {literal(number)})" if number else f"{like}.new_zeros({shape})"
    return f"{initial_state(scope, delay, 1, step)}.expand({', '.join(sizes)})" + ".contiguous()" * layers


def unrolled(scope: Scope, loop: Loop, kind: str) -> None:
    """Give the outputs of a loop their values. The cell's class is called after its `kind`."""
    inner = Scope(scope.facts, scope)
    # A delay of several steps has a state for each, and gives the first.
    queues = [[inner.symbol("state") for _ in range(delay.attrs["offset"])] for delay in loop.delays]
    for delay, queue in zip(loop.delays, queues, strict=True):
        inner.define(delay.output, queue[0])
    # The cell cuts its input into gates itself.
    before = [scope.makers.get(slot) for slot in loop.captured if slot.layout is loop.layout]
    for step in *(cut for cut in before if cut and cut.op == "Slice"), *loop.body:
        translate(inner, step)
    results = []
    for delay, queue in zip(loop.delays, queues, strict=True):
        fresh = inner.aligned(delay.inputs[0], delay.output.rank, 1)
        is_whole = delay.inputs[0].shape == delay.output.shape
        results += [*queue[1:], fresh if is_whole else inner.let(f"{fresh}.expand_as({queue[0]})")]
    results += dict.fromkeys(inner[slot] for slot in loop.outputs if inner[slot] not in results)
    statements = scheduled(inner.statements, [f"return ({', '.join(results)},)"])

    read = read_by(statements)
    frames = {symbol: slot for slot, symbol in inner.frames.items() if symbol in read}
    sequences = {symbol: sequence_for(scope, loop, slot) for symbol, slot in frames.items()}
    states = []
    for delay, queue in zip(loop.delays, queues, strict=True):
        like = next((sequences[name] for name, x in frames.items() if x.spec.dtype is delay.output.spec.dtype), None)
        states += [scope.let(first_state(scope, loop, delay, like, at), "initial") for at in range(len(queue))]
    sequences = sequences or {inner.symbol("step"): f"torch.empty({scope.facts.layouts[loop.layout].size})"}
    inputs = [*sequences, *(symbol for queue in queues for symbol in queue)]
    members = {symbol: inner.members[symbol] for symbol in read if symbol in inner.members}
    fixed = [symbol for symbol in read if symbol not in inputs and symbol not in members]
    body = Routine(inputs + fixed, statements, members, scope.facts.labels)
    cell = scope.add(
        Member(f"{kind.lower()}_cell".lstrip("_"), f"{kind}Cell", label=scope.label(last_steps(loop)), body=body)
    )
    call = f"unroll({cell}, [{', '.join(sequences.values())}], [{', '.join(states)}], {', '.join(fixed)})"
    count = 1 + max(results.index(inner[slot]) for slot in loop.outputs) if loop.outputs else 1
    stacked = scope.unpack(call + ("[0]" if count == 1 else f"[:{count}]" * (count < len(results))), [""] * count)
    for slot in loop.outputs:
        scope.define(slot, in_order(scope, loop, stacked[results.index(inner[slot])]))

"""What a model takes of a device's flash and RAM, and which layers are to blame if that is too much."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recntk.c.passes.memory import overwritable

if TYPE_CHECKING:
    from recntk.c.codegen.emitter import Code
    from recntk.c.ir import Program

STACK_BYTES = 1024
"""What a budget keeps free for the stack."""
_KERNEL_BYTES, _LAYER_BYTES = 12 * 1024, 256
"""About the code of all kernels on a Cortex-M4, and that of each layer."""
_NAMED = 5


def size_text(count: int) -> str:
    """A number of bytes, for people."""
    return f"{count / 2**20:.2f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


@dataclass(frozen=True)
class Footprint:
    """The memory that a compiled model takes.

    Attributes:
        flash_bytes: The size of the code and the weights, without libm.
        ram_bytes: The size of its static arrays, without the stack and the caller's inputs and outputs.
    """

    flash_bytes: int
    ram_bytes: int

    def fits(self, flash: int | None = None, ram: int | None = None) -> bool:
        """Whether it keeps to a budget.

        Args:
            flash: The most bytes of flash, or None for any.
            ram: The most bytes of RAM, of which the stack gets 1 KiB, or None for any.
        """
        return (flash is None or self.flash_bytes <= flash) and (ram is None or self.ram_bytes + STACK_BYTES <= ram)


def estimate(code: Code) -> Footprint:
    """Before any compiler has run."""
    return Footprint(sum(code.constant_bytes) + _KERNEL_BYTES + _LAYER_BYTES * len(code.labels), code.ram_bytes)


def _live_bytes(program: Program) -> list[int]:
    """For each step, the size of the tensors that exist while it runs."""
    uses = [(view.buffer, at) for at, step in enumerate(program.steps) for view in (step.output, *step.inputs)]
    first, last, changes = dict(reversed(uses)), dict(uses), [0] * (len(program.steps) + 1)
    for buffer in last:
        changes[first[buffer]] += buffer.nbytes * (buffer.kind == "scratch")
        changes[last[buffer] + 1] -= buffer.nbytes * (buffer.kind == "scratch")
    sizes = list(itertools.accumulate(changes[:-1]))
    for at, step in enumerate(program.steps):
        is_in_place = step.output.buffer.kind == "scratch" and any(last[old] == at for old in overwritable(step))
        sizes[at] -= step.output.buffer.nbytes * is_in_place
    return sizes


def _listed(sizes: Counter[str]) -> str:
    return ", ".join(f"{label} ({size_text(size)})" for label, size in sizes.most_common(_NAMED) if size) or "none"


def check_budget(size: Footprint, program: Program, code: Code, flash: int | None, ram: int | None) -> None:
    """Raise ValueError, which names the largest layers, unless `size` fits."""
    weights, tensors, faults = Counter[str](), Counter[str](), []
    for label, own, live in zip(code.labels, code.constant_bytes, _live_bytes(program), strict=True):
        weights[label] += own
        tensors[label] = max(tensors[label], live)
    if flash is not None and not size.fits(flash=flash):
        need = f"It needs at least {size_text(size.flash_bytes)} of flash, and may take {size_text(flash)}."
        faults.append(f"{need} The largest weights: {_listed(weights)}.")
    if ram is not None and not size.fits(ram=ram):
        need = (
            f"It needs {size_text(size.ram_bytes + STACK_BYTES)} of RAM with its stack, and may take {size_text(ram)}."
        )
        faults.append(f"{need} The layers during which the most is in use: {_listed(tensors)}.")
    if faults:
        advice = [] if program.has_bytes else ["With --int8 --calibrate DATA, weights and tensors take a quarter."]
        raise ValueError(" ".join(["it does not fit.", *faults, *advice]))

"""What the kernels of one executable share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from cntk._graph.nodes import Node
from cntk._graph.variables import Variable
from cntk._lower.program import Instruction, Slot
from cntk._lower.text import Remark
from cntk._runtime.memory import Blocks
from cntk._values.devices import DeviceDescriptor
from cntk._values.layout import Layout

TORCH_DTYPES: dict[Any, torch.dtype] = {
    np.float32: torch.float32,
    np.float64: torch.float64,
    np.float16: torch.float16,
    np.int8: torch.int8,
    np.int16: torch.int16,
    None: torch.float32,
}


def torch_dtype(slot: Slot) -> torch.dtype:
    """PyTorch's element type for a slot."""
    return TORCH_DTYPES[slot.spec.dtype]


class Carried(dict[Node | None, Any]):
    """For each delay, the layout of its last minibatch and a function that gives the end of those sequences."""


@dataclass(eq=False)
class Context:
    """The device, the mode, and the state that outlives a kernel's call."""

    device: DeviceDescriptor
    training: bool
    """Whether state is kept for a backward pass. That is also what turns on dropout and batch statistics."""
    tuned: bool
    carried: dict[Node | None, Any]
    """What each delay has to know to go on with its sequences in the next call of the same function."""
    to_carry: dict[Node | None, Any] = field(default_factory=dict)
    """The same from this call. It is taken over at once at the end, so a call that fails leaves all delays alike."""
    deferred: list[Callable[[], None]] = field(default_factory=list)
    """Writes that kernels have put off until the pass is over, backward included."""
    anchors: list[torch.Tensor] = field(default_factory=list)
    """Leaves that each backward pass asks for, so that it reaches every user function that a gradient flows to."""
    is_step: bool = False
    """Whether this is a trainer's step. Only there may a convolution round as Winograd's method does."""
    watch: Callable[[Any, Instruction], Any] | None = None
    """Wraps the kernel of each instruction."""
    running_loop: Any = None
    """For the kernels in a loop: its layout, whether it goes backwards, and its schedule. New for each run."""
    winograd: Any = None
    """The module of that name, once kernels may use native code."""
    verdicts: dict[Remark, None] = field(default_factory=dict)
    """Which parts of the program run as native code, and why others do not."""
    blocks: Blocks = field(default_factory=Blocks)
    effort: int = 0
    """The multiply-adds of this call that native code would have made faster."""

    def decline(self, part: Variable | None, reason: object) -> None:
        """Note why the part that computes a variable, or with None the whole program, does not run as native code."""
        self.verdicts[part, f"not native: {reason}"] = None

    def accept(self, part: Variable | None) -> None:
        """Note that a part does."""
        self.verdicts[part, "native"] = None

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """An array as a tensor on the device. On the CPU it shares the array's memory where it can."""
        flags = array.flags
        # An axis of size 1 may have a negative stride in a contiguous array, and PyTorch takes none.
        can_share = flags.c_contiguous and flags.writeable and (1 not in array.shape or min(array.strides) >= 0)
        tensor = torch.from_numpy(array if can_share else array.copy())
        return tensor.to(self.device.torch_name) if self.device.type() else tensor

    def index(self, layout: Layout, key: Any, make: Callable[[], np.ndarray]) -> torch.Tensor:
        """An index tensor that depends on the layout alone, made once for each layout and `key`."""
        found = layout.memo.get((key, self.device))
        if found is None:
            found = layout.memo[key, self.device] = self.tensor(make())
        return found

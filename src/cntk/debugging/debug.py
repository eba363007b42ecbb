"""Stepping through a model node by node, and the switches for the whole process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from cntk._base.borrowed import borrowed
from cntk._base.options import set_global_option
from cntk._base.seeds import set_fixed_random_seed
from cntk._base.shapes import is_concrete
from cntk._formats.assembly import Model
from cntk._formats.models import write_model
from cntk._formats.v1.writer import write_v1
from cntk._function.function import Function
from cntk._function.user import UserFunction
from cntk._graph.nodes import Node
from cntk._graph.search import all_nodes
from cntk._graph.transforms import rewrite
from cntk._graph.variables import Kind, Variable, source_of
from cntk.debugging._stepper import DEBUG_USAGE, PROMPTS, Stepper

__all__ = [
    "DEBUG_USAGE", "debug_model", "force_deterministic", "save_as_legacy_model", "set_checked_mode",
    "set_computation_network_trace_level", "set_node_timing",
]  # fmt: skip
__getattr__ = borrowed(
    globals(), "CloneMethod UserFunction defaultdict map_if_possible output_variable sys user_function"
)


class _DebugNode(UserFunction):
    """Hands on its operand and its gradient, and shows both to the stepper as those of `subject`."""

    PROMPT_FORWARD, PROMPT_BACKWARD = PROMPTS["forward"], PROMPTS["backward"]

    def __init__(self, operand: Variable, subject: Any, stepper: Stepper) -> None:
        super().__init__([operand])
        self._subject, self._stepper = subject, stepper

    def infer_outputs(self) -> list[Variable]:
        return [Variable._make(Kind.Output, self.inputs[0]._spec, self.inputs[0].name)]

    def clone(self, cloned_inputs: Sequence[Variable]) -> _DebugNode:  # type: ignore[override]
        return _DebugNode(cloned_inputs[0], self._subject, self._stepper)

    def forward(self, argument: Any, device: Any, outputs_to_retain: Any) -> Any:  # type: ignore[override]
        self._stepper.visit("forward", self._subject, argument)
        return None, argument

    def backward(self, state: None, root_gradients: Any) -> Any:  # type: ignore[override]
        self._stepper.visit("backward", self._subject, root_gradients)
        return root_gradients


def debug_model(
    model: Function, in_stream: Any = None, out_stream: Any = None, exit_func: Callable[[int], Any] = sys.exit
) -> Function:
    """The model with a prompt after each input, parameter and op, going forward and backward.

    Evaluate or train it in place of the original, whose inputs and parameters it shares. A layer counts as one op.
    At the prompt, `n` goes to the next node, `p` prints its data and `c` runs on; `DEBUG_USAGE` has the rest.

    Args:
        model: The function to step through.
        in_stream: Where commands are read from. By default, standard input.
        out_stream: Where the prompt writes. By default, standard output.
        exit_func: What the command `q` calls, with the argument 0.
    """
    names = {item.name for item in model._search(lambda item: True)}
    stepper = Stepper(names, in_stream or sys.stdin, out_stream or sys.stdout, exit_func)

    def watched(variable: Variable, subject: Any) -> Variable:
        return _DebugNode(variable, subject, stepper).output

    def rule(node: Node, operands: list[Variable]) -> list[Variable]:
        return [watched(output, Function._primitive(node)) for output in node.copy(operands).outputs]

    # What an op writes to, or has yet to give a shape, must reach that op itself.
    assigned = {source_of(node.inputs[0]) for node in all_nodes(model._node) if node.primitive.name == "Assign"}
    leaves = [*model._whole().arguments, *(each for each in model._whole().parameters if is_concrete(each.shape))]
    taps = {leaf: watched(leaf, leaf) for leaf in leaves if leaf not in assigned}
    return Function._composite(rewrite(model._node, rule, taps), model.name)


def save_as_legacy_model(root_op: Function, filename: Any) -> None:
    """Save a model in the format of CNTK 1, which BrainScript reads.

    Args:
        root_op: The model.
        filename: A path or an open binary file.
    """
    write_model(filename, Model(root_op._node), write_v1)


def set_checked_mode(enable: bool) -> None:
    """Have trainers on a GPU look at each loss at once, so that the report of a NaN can name its op.

    Args:
        enable: Whether to do so, at the cost of waiting for the GPU in each step.
    """
    set_global_option("checked_mode", bool(enable))


def set_computation_network_trace_level(level: int) -> None:
    """Print each program on standard error as it is made from a graph.

    Args:
        level: Anything above 0 turns this on, and 0 turns it off.
    """
    set_global_option("program_trace_level", level)


def set_node_timing(enable: bool) -> None:
    """Time each op for `Function.print_node_timing`. Meanwhile models run on the plain interpreter, with no ops fused.

    Args:
        enable: Whether to do so.
    """
    set_global_option("node_timing", bool(enable))


def force_deterministic(seed: int) -> None:
    """Make runs repeatable: all automatic seeds are the same, and a GPU uses deterministic kernels where it has them.

    Args:
        seed: The seed for every initializer and random op that is given none.
    """
    set_fixed_random_seed(seed)
    use_deterministic_kernels()


def use_deterministic_kernels() -> None:
    """The part of `force_deterministic` that leaves the seeds alone."""
    import torch

    set_global_option("force_deterministic", True)
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True, warn_only=True)

"""Stepping through a model node by node, and the switches for the whole process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from cntk._base.borrowed import borrowed
from cntk._base.host import set_in_torch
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

__all__ = [
    "DEBUG_USAGE",
    "debug_model",
    "force_deterministic",
    "save_as_legacy_model",
    "set_checked_mode",
    "set_computation_network_trace_level",
    "set_node_timing",
]

DEBUG_USAGE = """\
n            go to the next node
n 5          go five nodes further
u f, u b     run until the next forward or backward pass
u NAME       run until the node of this name
u lambda data, node: ...
             run until this is true, for example np.isnan(data).any() or node.op_name == 'Times'
c            run on without stopping
p            print the node's value, or going backward its gradient
d            open Python's debugger, with `data` and `node` at hand
q            end the program"""

PROMPTS = {"forward": "[CNTK forward] >>> ", "backward": "[CNTK backward] >>> "}


class Stepper:
    """Told of each node as it runs, it decides whether to stop there and then obeys the user's commands."""

    def __init__(
        self, names: Collection[str], in_stream: Any, out_stream: Any, exit_func: Callable[[int], Any]
    ) -> None:
        self._names, self._in, self._out, self._exit = names, in_stream, out_stream, exit_func
        self._direction = ""
        self._should_stop: Callable[[Any, Any], Any] = lambda data, node: True

    def _write(self, text: str) -> None:
        self._out.write(text)
        self._out.flush()

    def visit(self, direction: str, node: Any, data: Any) -> None:
        """Announce a node, and take commands until one of them lets the model run on."""
        if direction != self._direction:
            self._direction = direction
            self._write(f"\n{f' {direction} ':=^80}\n")
        self._write(f"\n{node} with uid '{node.uid}'\n")
        is_stopped = self._should_stop(data, node)
        while is_stopped:
            self._write(PROMPTS[direction])
            # Once the input has ended, nobody is left to ask.
            line = self._in.readline() or "c"
            is_stopped = not line.strip() or not self._obey(line.strip(), node, data)

    def _obey(self, command: str, node: Any, data: Any) -> bool:
        """Carry out a command, and return whether the model is to run on."""
        if command == "p":
            shape = [part.shape for part in data] if isinstance(data, list) else data.shape
            self._write(f"{'Value' if self._direction == 'forward' else 'Gradient'} of shape {shape}:\n{data}\n")
        elif command == "d":
            breakpoint()
        elif command == "q":
            self._exit(0)
            return self._obey("c", node, data)
        elif (condition := self._condition(command[0], command[1:].strip())) is not None:
            self._should_stop = condition
            return True
        else:
            self._write(DEBUG_USAGE + "\n")
        return False

    def _condition(self, verb: str, rest: str) -> Callable[[Any, Any], Any] | None:
        """When to stop next, or None if the command makes no sense."""
        if verb == "c" and not rest:
            return lambda data, node: False
        if verb == "n" and (rest or "1").isdecimal():
            passed = iter(range(1, int(rest or 1)))
            return lambda data, node: next(passed, None) is None
        if verb != "u" or not rest:
            return None
        if rest in self._names:
            return lambda data, node: node.name == rest
        if rest.startswith("lambda"):
            try:
                return eval(rest, {"np": np})
            except SyntaxError:
                return None
        if any(direction.startswith(rest) for direction in PROMPTS):
            return lambda data, node: self._direction.startswith(rest)
        self._write(f"The model has no node called {rest!r}.\n")
        return None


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
    set_global_option("force_deterministic", True)
    set_in_torch(lambda torch: setattr(torch.backends.cudnn, "benchmark", False))
    set_in_torch(lambda torch: torch.use_deterministic_algorithms(True, warn_only=True))

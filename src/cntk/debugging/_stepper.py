"""The prompt at which a model under `debug_model` stops."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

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

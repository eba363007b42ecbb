"""Choosing between the interpreter, the tuned path and native code, and timing each op on the interpreter."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cntk._base.host import load_torch
from cntk._base.options import get_global_option
from cntk._graph.nodes import Node
from cntk._values.devices import DeviceDescriptor


@dataclass
class NodeTime:
    """What one node has cost since it was last reported, in seconds."""

    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0


times: weakref.WeakKeyDictionary[Node, NodeTime] = weakref.WeakKeyDictionary()


def is_timing_nodes() -> bool:
    """Whether `set_node_timing` is on."""
    return get_global_option("node_timing", False)


def _now(device: DeviceDescriptor) -> float:
    if device.type():
        load_torch().cuda.synchronize(device.torch_name)
    return time.perf_counter()


def timed(run: Callable[..., Any], node: Node, device: DeviceDescriptor) -> Callable[..., Any]:
    """A kernel that adds its time to the node's while timing is on."""

    def run_timed(*operands: Any) -> Any:
        if not is_timing_nodes():
            return run(*operands)
        record, began = times.setdefault(node, NodeTime()), _now(device)
        results = run(*operands)
        record.forward += _now(device) - began
        record.calls += 1
        for step in _backward_steps(results if isinstance(results, tuple | list) else [results], operands):
            _time_step(step, record, device)
        return results

    return run_timed


def _backward_steps(results: Iterable[Any], operands: Iterable[Any]) -> list[Any]:
    """Autograd's nodes between a kernel's results and its operands."""
    seen = {None, *(getattr(operand, "grad_fn", None) for operand in operands)}
    waiting, steps = [getattr(result, "grad_fn", None) for result in results], []
    while waiting:
        step: Any = waiting.pop()
        # The step that has a `variable` belongs to a leaf, and outlives this pass.
        if step not in seen and not hasattr(step, "variable"):
            seen.add(step)
            steps.append(step)
            waiting.extend(earlier for earlier, _ in step.next_functions)
    return steps


def _time_step(step: Any, record: NodeTime, device: DeviceDescriptor) -> None:
    began: list[float] = []

    def after(*gradients: Any) -> None:
        record.backward += _now(device) - began.pop()

    step.register_prehook(lambda gradients: began.append(_now(device)))
    step.register_hook(after)


def take_report(nodes: Sequence[Node]) -> str:
    """A table of those of the nodes that were timed, the dearest first. Their counts begin anew."""
    rows = [(node, times.pop(node)) for node in nodes if node in times]
    if not rows:
        return "No op has been timed; call cntk.debugging.set_node_timing(True) and run the model."
    rows.sort(key=lambda row: -row[1].forward - row[1].backward)
    lines = [f"{'calls':>8} {'forward ms':>12} {'backward ms':>12}  op"]
    for node, cost in rows:
        title = f"{node.op_name} {node.name or node.uid}"
        lines.append(f"{cost.calls:8} {cost.forward * 1e3:12.3f} {cost.backward * 1e3:12.3f}  {title}")
    return "\n".join(lines)


PATHS = ("auto", "interpreter", "tuned", "native")

_chosen = [os.environ.get("RECNTK_PATH") or "auto"]


def current_path() -> str:
    """One of `PATHS`, from `RECNTK_PATH`. Both "auto" and "native" take native code wherever it applies."""
    if _chosen[-1] not in PATHS:
        raise ValueError(f"RECNTK_PATH must be one of {', '.join(PATHS)}; it is {_chosen[-1]!r}.")
    return "interpreter" if get_global_option("node_timing", False) else _chosen[-1]


@contextlib.contextmanager
def on_path(path: str) -> Iterator[None]:
    """Within the `with` block, run everything on this path."""
    _chosen.append(path)
    try:
        yield
    finally:
        _chosen.pop()

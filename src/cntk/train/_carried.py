"""The state that recurrences carry between minibatches, as an entry of a checkpoint."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from cntk._base.dictionary import SizeT
from cntk._function.function import Function
from cntk._graph.nodes import Node
from cntk._graph.search import all_nodes
from cntk._values.layout import Layout
from cntk.learners._base import Commit


def _delays(graph: Function) -> list[Node]:
    return [node for node in all_nodes(graph._node) if node.op_name == "PastValue"]


def carried_state(graph: Function) -> list[dict[str, Any]]:
    """An entry for each delay that is fed sequences in pieces: `[offset, sequences, *shape]`, and a reader's ids."""
    entries = []
    for index, node in enumerate(_delays(graph)):
        layout, tail = graph._session.carried.get(node, (None, None))
        if layout is not None and (layout.ids is not None or layout.starts is not None):
            entry = {"delay": SizeT(index), "state": tail().contiguous().numpy(force=True)}
            entries.append(entry | ({} if layout.ids is None else {"ids": [SizeT(abs(one)) for one in layout.ids]}))
    return entries


def pooled_carried(of_workers: Sequence[Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """The entries of all workers as one's, so that a reader's sequences can go on in whichever worker gets them."""
    by_delay: dict[int, list[Mapping[str, Any]]] = {}
    for entry in itertools.chain.from_iterable(of_workers):
        if "ids" in entry:
            by_delay.setdefault(entry["delay"], []).append(entry)
    return [
        {
            "delay": delay,
            "state": np.concatenate([entry["state"] for entry in entries], axis=1),
            "ids": [one for entry in entries for one in entry["ids"]],
        }
        for delay, entries in by_delay.items()
    ]


def plan_carried(graph: Function, entries: Sequence[Mapping[str, Any]]) -> Commit:
    """Check such entries, and return what puts them in the place of all that the graph carries."""
    delays, carried = _delays(graph), dict[Node | None, Any]()
    for entry in entries:
        node, ids = delays[entry["delay"]], entry.get("ids")
        output = node.outputs[0]
        state = np.array(entry["state"], output.dtype)
        layout = Layout(np.ones(state.shape[1]), None, ids)
        wanted = (node.attrs["offset"], layout.count if ids is None else len(ids), *output.shape)
        if state.ndim != len(wanted) or any(0 <= own != size for size, own in zip(state.shape, wanted, strict=True)):
            raise ValueError(f"Its carried state of shape {state.shape} does not fit {output}.")
        carried[node] = layout, torch.from_numpy(state).clone

    def commit() -> None:
        graph._session.carried.clear()
        graph._session.carried.update(carried)

    return commit

"""The content of a checkpoint: a model file, and a dictionary with the state of the learners and of the user."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk._base.dictionary import SizeT
from cntk._base.source import ModelFileError
from cntk._formats.v2.dictionary import Dictionary, read_dictionary, write_dictionary
from cntk._function.function import Function
from cntk._graph.nodes import Node
from cntk._graph.primitives.sampling import LIKE_CNTK
from cntk._graph.search import all_nodes
from cntk._lower.execution import to_host
from cntk._readers.sampler import with_all_positions
from cntk._values.layout import Layout
from cntk._workers.group import Group
from cntk.learners._learner import Commit, LearnerBase
from cntk.train._file_pair import FilePair

_INTERNAL, _EXTERNAL = "internal_worker_state", "external_worker_state"
_OWN_LEARNERS, _STREAMS, _CARRIED = "recntk.learners", "recntk.streams", "recntk.carried"
_WARMTH = "recntk.warmth"
"""Only in checkpoints of releases whose models name no generator for a dropout that uses the fast one."""


def random_nodes(graph: Function) -> list[Node]:
    """The ops that draw from a random stream, also those inside blocks."""
    return [node for node in all_nodes(graph._node) if "rngSeed" in node.attrs]


def _position(stream: Mapping[str, Any]) -> dict[str, SizeT]:
    return {key: SizeT(stream[key]) for key in ("rngSeed", "rngOffset")}


def save(
    path: str | os.PathLike[str],
    graph: Function,
    learners: Sequence[LearnerBase],
    external: Mapping[str, Any] | None,
    workers: Group,
) -> None:
    """Write a checkpoint. With several workers, the first writes, and adds each one's random and external state."""
    if not isinstance(external, Mapping | None):
        raise TypeError(f"The external state must be a dictionary, got {type(external).__name__}.")
    external = dict(external or {})
    for learner in learners:
        learner._before_checkpoint()
    states = [] if workers.rank else [learner._state() for learner in learners]
    streams = {node.uid: _position(node.attrs) for node in random_nodes(graph)}
    carried = _carried_state(graph)

    def write(messages: list[bytes]) -> None:
        by_rank = {str(rank): read_dictionary(message) for rank, message in enumerate(messages) if message}
        content = {"Version": SizeT(1), "Learners": states, "ExternalState": external, "DistributedState": by_rank}
        content |= {_CARRIED: carried} if carried else {}
        FilePair(path).replace(graph.save, lambda file: write_dictionary(file, content))

    # CNTK would look for its own uids under `_INTERNAL`, and fail.
    own: dict[str, Any] = {_INTERNAL: {}, _STREAMS: streams, _EXTERNAL: external}
    if workers.rank:
        own |= {_OWN_LEARNERS: [learner._own_state() for learner in learners], _CARRIED: carried}
    message = io.BytesIO()
    if workers.count > 1:
        write_dictionary(message, own)
    workers.write_on_main(message.getvalue(), write)


def restore(
    path: str | os.PathLike[str],
    graph: Function,
    learners: Sequence[LearnerBase],
    workers: Group,
    use_external: Callable[[dict[str, Any]], Any] | None = None,
) -> dict[str, Any]:
    """Restore all or nothing, and return the external state. `use_external` gets it first, and may still refuse."""
    model_path, state_path = FilePair(path).locate()
    commits = [graph._plan_restore(model_path)]
    content = dict(Dictionary.load(state_path))
    try:
        states, external = content.get("Learners"), content.get("ExternalState")
        if not isinstance(states, list) or not all(isinstance(each, dict) for each in [*states, external]):
            raise ValueError("It does not hold the state of a trainer.")
        if len(states) != len(learners):
            raise ValueError(f"It holds the state of {len(states)} learners, and the trainer has {len(learners)}.")
        by_rank, carried = content.get("DistributedState", {}), content.get(_CARRIED, [])
        own = by_rank.get(str(workers.rank)) if workers.rank else None
        if own is not None:
            external, content = own[_EXTERNAL], content | own
            differences = own.get(_OWN_LEARNERS, [{}] * len(states))
            states = [state | difference for state, difference in zip(states, differences, strict=True)]
            commits.append(_plan_streams(graph, Function.load(model_path), own.get(_STREAMS, own[_INTERNAL])))
        if max(len(by_rank), 1) != workers.count:
            former = [by_rank[str(rank)] for rank in range(len(by_rank))]
            external = with_all_positions(external, [each[_EXTERNAL] for each in former] or [external])
            if former:
                content[_CARRIED] = _pooled_carried([carried, *(each.get(_CARRIED, []) for each in former)])
        if _WARMTH in content:
            commits.append(lambda: _default_to_fast_masks(graph))
        if _CARRIED in content:
            commits.append(_plan_carried(graph, content[_CARRIED]))
        assert external is not None
        commits += _plan_learners(learners, states, lambda: use_external and use_external(external))
    except (ValueError, RuntimeError) as error:
        raise ModelFileError(f"Cannot restore from '{state_path}': {error}") from error
    except (TypeError, LookupError, AttributeError) as error:
        raise ModelFileError(f"Cannot restore from '{state_path}': it makes no sense here ({error!r}).") from error
    for commit in commits:
        commit()
    workers.barrier()
    return external


def _default_to_fast_masks(graph: Function) -> None:
    """A checkpoint that ReCNTK wrote, and that names no generator for a dropout, was drawn with the fast one."""
    for node in random_nodes(graph):
        if node.op_name == "Dropout":
            node.attrs.setdefault(LIKE_CNTK, False)


def _plan_learners(
    learners: Sequence[LearnerBase], states: Sequence[dict[str, Any]], last_check: Callable[[], Any]
) -> list[Commit]:
    """A user's learner restores its own part at once, so it comes late, and is put back if something then fails."""
    commits, undo = [], []
    try:
        for learner, state in sorted(zip(learners, states, strict=True), key=lambda x: x[0]._restores_at_once):
            before = learner._state() if learner._restores_at_once else None
            commits.append(learner._prepare_restore(state))
            undo += [] if before is None else [(learner, before)]
        last_check()
    except Exception:
        for learner, before in undo:
            learner._prepare_restore(before)
        raise
    return commits


def _plan_streams(graph: Function, saved: Function, streams: Mapping[str, Any]) -> Commit:
    """Give the random ops the positions that this worker had. They are filed under the uids of the saved graph."""
    changes = [
        (node, _position(state))
        for node, twin in zip(random_nodes(graph), random_nodes(saved), strict=True)
        if (state := streams.get(twin.uid))
    ]

    def commit() -> None:
        for node, attrs in changes:
            node.attrs.update(attrs)

    return commit


def _delays(graph: Function) -> list[Node]:
    return [node for node in all_nodes(graph._node) if node.op_name == "PastValue"]


def _carried_state(graph: Function) -> list[dict[str, Any]]:
    """An entry for each delay that is fed sequences in pieces: `[offset, sequences, *shape]`, and a reader's ids."""
    entries = []
    for index, node in enumerate(_delays(graph)):
        layout, tail = graph._session.carried.get(node, (None, None))
        if layout is not None and (layout.ids is not None or layout.starts is not None):
            entry = {"delay": SizeT(index), "state": to_host(tail())}
            entries.append(entry | ({} if layout.ids is None else {"ids": [SizeT(abs(one)) for one in layout.ids]}))
    return entries


def _pooled_carried(of_workers: Sequence[Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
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


def _plan_carried(graph: Function, entries: Sequence[Mapping[str, Any]]) -> Commit:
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
        carried[node] = layout, state.copy

    def commit() -> None:
        graph._session.carried.clear()
        graph._session.carried.update(carried)

    return commit

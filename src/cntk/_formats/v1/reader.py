"""From the records of a v1 file to a graph. Its outputs are the file's roots, in the order of their names."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._base.source import verify
from cntk._formats.assembly import BackEdges, LoadOptions, Model, Recipe, assemble
from cntk._formats.v1 import scripted as scripted  # These two add their rules.
from cntk._formats.v1 import spatial as spatial
from cntk._formats.v1.network import Network, Record, read_network
from cntk._formats.v1.rules import RULES, Conversion, Rule
from cntk._formats.v1.versions import upgrade
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.specs import Spec
from cntk._graph.variables import Variable
from cntk._graph.walk import infer_types

_PRECOMPUTED = ("Mean", "InvStdDev")


def read_v1(file: BinaryIO, options: LoadOptions) -> Model:
    """The model in a v1 file."""
    verify(file)
    network = read_network(file.read())
    version = network.version
    upgrade(network)
    builder = Builder(network, options)
    return Model(builder.graph(builder.roots()), format="CNTK v1", version=version)


class Builder:
    """Converts each record after its inputs. A delay does not wait for its input, which cuts every cycle."""

    def __init__(self, network: Network, options: LoadOptions, rules: Mapping[str, Rule] = RULES) -> None:
        self._network, self._options, self._rules = network, options, rules
        self._readers: dict[str, list[Record]] = defaultdict(list)
        for record in network.records.values():
            for name in record.inputs:
                self._readers[name].append(record)
        self.parts: dict[str, Variable] = {}
        self._back_edges = BackEdges()
        self._delayed: list[str] = []
        self._touched: set[Variable] = set()

    def graph(self, names: Iterable[str]) -> Node:
        """A root whose outputs are these nodes. `parts` then has the variable of each node that they need."""
        outputs = [assemble(name, self._variable, self.parts) for name in names]
        while self._delayed:
            name = self._delayed.pop()
            self._back_edges.close(name, assemble(name, self._variable, self.parts))
        root = make_node(COMBINE, outputs)
        infer_types(root)
        return root

    def roots(self) -> list[str]:
        """The nodes that nothing reads or that are tagged. Those that need a node without a rule are left out."""
        records, groups = self._network.records, self._network.groups
        tagged = {name for group in ("CriterionNodes", "EvalNodes", "OutputNodes") for name in groups.get(group, ())}
        roots = [
            name
            for name, record in records.items()
            if record.inputs and (name in tagged or not self._readers[name] or record.op in _PRECOMPUTED)
        ] or list(tagged)
        blocked = {name: record for name, record in records.items() if record.op not in RULES}
        waiting = list(blocked)
        for name in waiting:
            for reader in self._readers[name]:
                if reader.name not in blocked:
                    blocked[reader.name] = blocked[name]
                    waiting.append(reader.name)
        lost = [name for name in roots if name in blocked]
        # What a lost criterion would have judged is the model's prediction.
        judged = {name for root in lost if root in groups.get("CriterionNodes", ()) for name in records[root].inputs}
        kept = {name for name in judged if records[name].inputs}.union(roots).difference(blocked)
        if lost:
            cause = f"the node {blocked[lost[0]].name!r} has the type {blocked[lost[0]].op}, which is not supported"
            if all(records[name].op in _PRECOMPUTED for name in kept):
                raise ValueError(cause)
            warnings.warn(f"The outputs {', '.join(lost)} are left out of the model: {cause}.", stacklevel=2)
        if not kept:
            raise ValueError("it is a v1 model that computes nothing")
        return sorted(kept)

    def _variable(self, name: str) -> Recipe:
        record, operands = self._network.records[name], []
        for index, wanted in enumerate(record.inputs):
            if record.op in DELAYS and not index and wanted not in self.parts:
                operands.append(self._stand_in(record))
            elif (operand := (yield wanted)) is not None:
                operands.append(operand)
            else:
                raise ValueError(f"it is damaged: the node {name!r} depends on itself without a delay")
        # A parameter can take another shape as long as no op has seen the old one, and all ops will want the new.
        pliable = [
            operand
            for wanted, operand in zip(record.inputs, operands, strict=True)
            if operand not in self._touched and all(reader.op == record.op for reader in self._readers[wanted])
        ]
        conversion = Conversion(record, operands, self._options, pliable)
        try:
            variable = self._rules[record.op](conversion)
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"in its {record.op} node {name!r}: {error}") from error
        self._back_edges.watch(conversion.nodes)
        self._touched.update(operands)
        return variable

    def _stand_in(self, delay: Record) -> Variable:
        shape = delay.fields["shape"]
        self._delayed.append(delay.inputs[0])
        return self._back_edges.stand_in(
            delay.inputs[0], Spec(shape if math.prod(shape) else UNKNOWN_SHAPE, delay.dtype)
        )

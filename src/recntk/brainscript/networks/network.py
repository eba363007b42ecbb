"""A complete network: its blueprint, and the ordinary graph that computes it."""

from __future__ import annotations

import functools
import os

import numpy as np

from cntk._base.axes import BATCH, SEQUENCE
from cntk._base.dictionary import SizeT
from cntk._base.shapes import DType, Shape
from cntk._formats.assembly import LoadOptions
from cntk._formats.v1.reader import RULES, Builder
from cntk._formats.v1.rules import Conversion
from cntk._graph.nodes import Node as GraphNode
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.variables import Constant, Parameter, Stored, Variable
from recntk.brainscript.networks import criteria, files
from recntk.brainscript.networks.inference import infer
from recntk.brainscript.networks.nodes import INPUTS, PARAMETER, STATISTICS, Blueprint, Node, above, below, shape_text
from recntk.brainscript.source import ConfigError

_ALONG_TIME = (*DELAYS, "OptimizedRNNStack", "Where", "PackedIndex", "ForwardBackward", "EditDistanceError")
_ALONG_TIME += ("ToSequence", "ToSequenceLike", "UnpackSequence")
_STREAMS = {"seed": "rngSeed", "offset": "rngOffset"}
_NORMALIZATION = {"time_constant": "normalizationTimeConstant", "blend": "blendTimeConstant"}


class Network:
    """Nodes by name, in any case, as variables of one graph. Shapes are in BrainScript's order."""

    def __init__(self, blueprint: Blueprint, dtype: DType) -> None:
        self.blueprint, self.dtype = blueprint, dtype
        self._blocked = infer(blueprint, dtype)
        groups = ([node.name for node in nodes] for nodes in blueprint.groups.values())
        self.features, self.labels, self.criteria, self.evaluations, self.outputs = groups
        self.is_recurrent = bool(self._of(*_ALONG_TIME))
        """Whether any node looks along time."""
        self._has_sequences = True

    def _of(self, *ops: str) -> list[Node]:
        return [node for _, node in sorted(self.blueprint.nodes.items()) if node.op in ops]

    def as_frames(self) -> None:
        """Give the inputs no sequence axis. Only for a network that is not recurrent, before its graph is used."""
        assert not self.is_recurrent and "_graph" not in vars(self)
        self._has_sequences = False

    def _input(self, c: Conversion) -> Variable:
        variable = RULES[c.record.op](c)
        if not (c.fields["axis"] and self._has_sequences):
            variable._spec = variable._spec._replace(axes=(BATCH, SEQUENCE)[: 1 + self._has_sequences])
        return variable

    @functools.cached_property
    def _graph(self) -> tuple[dict[str, Variable], GraphNode]:
        rules = RULES | criteria.CRITERIA | dict.fromkeys(INPUTS, self._input) | dict.fromkeys(STATISTICS, _statistic)
        builder = Builder(files.records_of(self.blueprint, self.dtype), LoadOptions(), rules | {PARAMETER: _parameter})
        root = builder.graph(node.name for node in self.blueprint.nodes.values() if node not in self._blocked)
        return builder.parts, root

    def __getitem__(self, name: str) -> Variable:
        node = self.blueprint.find(name)
        if cause := self._blocked.get(node):
            raise ConfigError(f"{node.name} needs the node {cause.name!r}, whose type {cause.op} is not supported.")
        return self._graph[0][node.name]

    def name(self, wanted: str) -> str:
        """A node's name as it spells it."""
        return self.blueprint.find(wanted).name

    def op(self, name: str) -> str:
        """A node's type."""
        return self.blueprint.find(name).op

    def shape(self, name: str) -> Shape:
        """The shape of a node's samples."""
        return (self.blueprint.find(name).shape or (1,))[::-1]

    def per_sample(self, name: str) -> Variable | None:
        """For a node that sums over the minibatch, the number that each sample adds. Else None."""
        return criteria.per_sample(self[name])

    def multiplier(self, name: str) -> float:
        """A parameter's `learningRateMultiplier`."""
        return self.blueprint.find(name).fields["rate"]

    def _parameters(self, root: str) -> list[Node]:
        return [node for node in below([self.blueprint.find(root)]) if node.op == PARAMETER]

    def parameters(self, root: str) -> dict[str, Parameter]:
        """The parameters that a criterion trains, in the order of their names."""
        names = sorted(node.name for node in self._parameters(root) if node.fields["rate"])
        return {name: self[name].as_parameter() for name in names}

    def all_parameters(self, root: str) -> int:
        """How many parameters a node depends on, constant ones included."""
        return len(self._parameters(root))

    def count_with_gradient(self, root: str) -> int:
        """How many nodes a criterion's gradient passes through."""
        trained = [node for node in self._parameters(root) if node.fields["rate"]]
        return len(above(trained, below([self.blueprint.find(root)])))

    def normalization_parameters(self, every: bool = True) -> set[str]:
        """The scales and biases of every batch normalization, or of those with `disableRegularization`."""
        nodes = [node for node in self._of("BatchNormalization") if every or node.fields.get("unregularized")]
        return {source.name for node in nodes for source in node.inputs[1:3]}

    def statistics(self) -> dict[str, tuple[str, Variable]]:
        """The type and the operand of each Mean and InvStdDev that is still to be computed."""
        waiting = [node for node in self._of(*STATISTICS) if not node.fields["computed"]]
        return {node.name: (node.op, self[node.inputs[0].name]) for node in waiting}

    def set_statistic(self, name: str, value: np.ndarray) -> None:
        """Give a Mean or an InvStdDev its value."""
        self[name].as_constant().value = np.reshape(value, self[name].shape)
        self.blueprint.find(name).fields["computed"] = True

    def _attributes(self, *ops: str) -> list[tuple[Node, dict]]:
        made = [(node, self._graph[0].get(node.name)) for node in self._of(*ops)]
        return [(node, variable._node.attrs) for node, variable in made if variable is not None and variable._node]

    def set_dropout(self, rate: float, seed: int | None = None) -> None:
        """Set the rate of every Dropout. With a seed, each starts a stream of its own that the seed decides."""
        nodes = self._attributes("Dropout")
        for index, (_, attrs) in enumerate(nodes):
            attrs["dropoutRate"] = float(rate)
            if seed is not None:
                attrs.update(rngSeed=SizeT(seed * len(nodes) + index), rngOffset=SizeT(0))

    def set_normalization(self, time_constant: float | None, blend: float | None) -> bool:
        """Set the time constants of every batch normalization. If this says that any changed, trainers are stale."""
        given = {"time_constant": time_constant, "blend": blend}
        changes = {key: float(value) for key, value in given.items() if value is not None}
        nodes = self._attributes("BatchNormalization")
        stale = [(node, attrs) for node, attrs in nodes if not changes.items() <= node.fields.items()]
        for node, attrs in stale:
            node.fields.update(changes)
            attrs.update({_NORMALIZATION[key]: value for key, value in changes.items()})
        return bool(stale)

    def _stored(self) -> list[tuple[Node, Stored]]:
        made = [(node, self._graph[0].get(node.name)) for node in self._of(PARAMETER, *STATISTICS)]
        return [(node, variable) for node, variable in made if isinstance(variable, Stored)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network in the v1 format, with its present values."""
        if "_graph" in vars(self):
            for node, variable in self._stored():
                node.fields["value"] = np.asarray(variable.get_value().host())
            for node, attrs in self._attributes("Dropout", "RandomSample", "RandomSampleInclusionFrequency"):
                node.fields.update({key: int(attrs[attribute]) for key, attribute in _STREAMS.items()})
        files.write(self.blueprint, self.dtype, path)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Take the values of a saved network that has the same nodes."""
        saved = files.read(path)[0]
        pairs = [(node, variable, saved.find(node.name).fields) for node, variable in self._stored()]
        for node, variable, fields in pairs:
            if np.size(fields.get("value", ())) != np.prod(variable.shape):
                raise node.error(f"has the shape {shape_text(variable.shape)}, and another in {os.fspath(path)}.")
        for node, variable, fields in pairs:
            variable.value = fields["value"].reshape(variable.shape)
            node.fields.update({key: fields[key] for key in fields.keys() & {"computed"}})


def _statistic(c: Conversion) -> Variable:
    return c.stored(Constant, c.operands[0].shape)


def _parameter(c: Conversion) -> Variable:
    """A constant without axes has no name in the graph, so that lowering may take it for the number that it is."""
    if c.fields["shape"] == () and not c.fields["rate"]:
        return c.constant(c.fields["value"].item())
    return RULES[PARAMETER](c)

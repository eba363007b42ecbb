"""Between blueprints and the records of v1 files."""

from __future__ import annotations

import io
import os

from cntk._base.atomic import atomic_write
from cntk._base.shapes import DType
from cntk._base.source import reading, verify
from cntk._formats.models import file_format, read_model
from cntk._formats.v1.network import Network, Record, identity, read_network, write_network
from cntk._formats.v1.versions import upgrade
from cntk._formats.v1.writer import write_v1
from recntk.brainscript.networks.nodes import GROUPS, Blueprint, Node


def record_of(node: Node, dtype: DType) -> Record:
    """A node's record, which shares its fields."""
    return Record(node.op, node.name, dtype, node.fields, [source.name for source in node.inputs])


def records_of(blueprint: Blueprint, dtype: DType) -> Network:
    """The records of a blueprint, in the order of their names."""
    records = {node.name: record_of(node, dtype) for _, node in sorted(blueprint.nodes.items())}
    return Network(records, {GROUPS[tag]: [node.name for node in nodes] for tag, nodes in blueprint.groups.items()})


def write(blueprint: Blueprint, dtype: DType, path: str | os.PathLike[str]) -> None:
    """Save a complete blueprint. Missing folders are made."""
    for node in blueprint.nodes.values():
        if "value" in node.fields and node.shape is not None:
            node.fields["value"] = node.fields["value"].reshape(node.shape)
    with atomic_write(path) as file:
        write_network(file, records_of(blueprint, dtype))


def _records(path: str | os.PathLike[str]) -> Network:
    if file_format(path) != "v1":
        write_v1(converted := io.BytesIO(), read_model(path))
        return read_network(converted.getvalue())
    with reading(path) as file:
        verify(file)
        upgrade(network := read_network(file.read()))
        return network


def read(path: str | os.PathLike[str]) -> tuple[Blueprint, DType]:
    """The network in a model file, and its element type. A node from Python goes by its name, or else its uid."""
    network = _records(path)
    nodes = {}
    for key, record in network.records.items():
        name, uid = identity(key)
        nodes[key] = Node(record.op, [], record.fields, name or uid or key)
    for key, record in network.records.items():
        nodes[key].inputs = [nodes[name] for name in record.inputs]
    blueprint = Blueprint(nodes.values())
    for tag, group in GROUPS.items():
        for name in network.groups.get(group, ()):
            blueprint.set_tag(nodes[name], tag)
    if not nodes:
        raise ValueError(f"The model {os.fspath(path)} has no nodes.")
    return blueprint, next(iter(network.records.values())).dtype

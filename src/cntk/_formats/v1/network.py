"""The sections of a v1 file, read into and written from plain records."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from cntk._base.axes import ALL, ALL_STATIC, BATCH, OPERAND_SEQUENCE, SEQUENCE, Axes, Axis
from cntk._base.source import Summing
from cntk._formats.v1.fields import FORMER_NAMES, LAYOUTS, REAL_OF_SIZE, Fields, Reader, Writer, encoded, layout_of

LAST_VERSION = 31
CHANNELS_FIRST = 1
"""The value of the field `layout` for images that lie in memory as they do in v2."""
UID_MARK, NAME_MARK = "__v2libuid__", "__v2libname__"
"""A node saved from Python is called by these marks, each followed by what it names."""
SPECIAL_AXES = {0: ALL_STATIC, -1: ALL, -2: OPERAND_SEQUENCE, -3: BATCH}
"""The axis numbers that mean no single static axis. Those count from 1, from the right."""
NO_SEQUENCE = "__noSequenceAxis"
AXIS_NAMES: dict[str, Axes] = {"*": (BATCH, SEQUENCE), NO_SEQUENCE: (BATCH,)}

_PRECISIONS = {"float": np.float32, "double": np.float64, "half": np.float16}
_GROUPS = ("FeatureNodes", "LabelNodes", "CriterionNodes", "EvalNodes", "OutputNodes")


@dataclass
class Record:
    """One node."""

    op: str
    name: str
    dtype: Any = np.float32
    fields: Fields = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


@dataclass
class Network:
    """The nodes by name, and the names in each group."""

    records: dict[str, Record]
    groups: dict[str, list[str]]
    version: int = LAST_VERSION


def identity(node_name: str) -> tuple[str, str | None]:
    """A node's name as its user gave it, and its uid if it was saved from Python."""
    _, marked, rest = node_name.partition(UID_MARK)
    uid, named, name = rest.partition(NAME_MARK)
    return (name, uid) if marked and named and uid else (node_name, None)


def dynamic_axes(name: str) -> Axes:
    """The dynamic axes that a v1 axis name stands for."""
    return next((axes for start, axes in AXIS_NAMES.items() if name.startswith(start)), (BATCH, Axis(name)))


def read_network(data: bytes) -> Network:
    """The records in a v1 file."""
    reader, version = Reader(data), 1
    reader.expect("BCN")
    if reader.skip("BVersion"):
        version = reader.read("Q")
        reader.expect("EVersion")
    if not 1 <= version <= LAST_VERSION:
        raise ValueError(f"it is a v1 model of version {version}, and CNTK's last was {LAST_VERSION}")
    if version < 7:
        # The element type is not stated, but the first matrix gives it away.
        matrix = b"d" + encoded("BMAT")
        at = data.find(matrix) + len(matrix)
        reader.real = REAL_OF_SIZE.get(int.from_bytes(data[at : at + 8], "little"), np.float32)
    count = reader.read("Q")
    reader.expect("BNodeList")
    records = {record.name: record for record in (_read_record(reader, version) for _ in range(count))}
    if len(records) < count:
        raise ValueError("it is damaged: two of its nodes have the same name")
    reader.expect("ENodeList")
    # CNTK looks nodes up without regard to case.
    spellings = {name.lower(): name for name in records}

    def known_name() -> str:
        name = reader.read("text")
        if name not in records and name.lower() not in spellings:
            raise ValueError(f"it is damaged: the node {name[:100]!r} is used and never defined")
        return name if name in records else spellings[name.lower()]

    def names() -> list[str]:
        return [known_name() for _ in range(reader.read("Q"))]

    reader.expect("BRelation")
    for _ in range(count):
        record = records[known_name()]
        record.inputs = names()
    reader.expect("ERelation")
    reader.expect("BRootNodes")
    groups = {}
    while not reader.skip("ERootNodes"):
        marker = reader.read("text")
        if marker.startswith("B"):
            groups[marker[1:].replace("Criteria", "Criterion")] = names()
            reader.expect("E" + marker[1:])
        elif marker != "ELabelNodes":
            raise ValueError(f"it is damaged: no group of nodes begins before byte {reader.at}")
    reader.expect("ECN")
    return Network(records, groups, version)


def _read_record(reader: Reader, version: int) -> Record:
    if version >= 7:
        start, precision = reader.at, reader.read("text")
        if precision not in _PRECISIONS:
            raise ValueError(f"it is damaged: no node begins at byte {start}")
        reader.real = _PRECISIONS[precision]
    op, name = reader.read("text"), reader.read("text")
    record = Record(FORMER_NAMES.get(op, op), name, reader.real)
    if record.op not in LAYOUTS:
        raise ValueError(f"its node {name[:100]!r} has the type {op[:100]!r}, which cannot be read from a v1 model")
    for key, kind in layout_of(record.op, record.fields, version):
        # Version 16 stored seeds in a C long, which has four bytes on Windows.
        if key == "seed" and version == 16 and any(reader.sees(text, 12) for text in (*_PRECISIONS, "ENodeList")):
            kind = "I"
        record.fields[key] = reader.read(kind)
    return record


def write_network(file: BinaryIO, network: Network) -> None:
    """Write records as a v1 file of the network's version. CNTK stops reading before the checksum."""
    summing = Summing(file)
    writer, records = Writer(summing), network.records.values()

    def write_names(names: list[str]) -> None:
        writer.write("Q", len(names))
        writer.mark(*names)

    writer.mark("BCN", "BVersion")
    writer.write("Q", network.version)
    writer.mark("EVersion")
    writer.write("Q", len(records))
    writer.mark("BNodeList")
    for record in records:
        writer.real = record.dtype
        if network.version >= 7:
            writer.mark(next(text for text, dtype in _PRECISIONS.items() if dtype == record.dtype))
        writer.mark(record.op, record.name)
        for key, kind in layout_of(FORMER_NAMES.get(record.op, record.op), record.fields, network.version):
            writer.write(kind, record.fields[key])
    writer.mark("ENodeList", "BRelation")
    for record in records:
        writer.mark(record.name)
        write_names(record.inputs)
    writer.mark("ERelation", "BRootNodes")
    for group in _GROUPS:
        writer.mark(f"B{group}")
        write_names(network.groups.get(group, []))
        writer.mark(f"E{group}")
    writer.mark("ERootNodes", "ECN")
    summing.seal()

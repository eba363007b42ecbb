"""Writes small Fluid models, for what Paddle itself would not save."""

import struct

import numpy as np

from recntk.formats.paddle.program import ProgramMessage, TensorMessage

FLOAT32, DENSE = 5, 7
CODES = {"int64": 3, "float32": FLOAT32}


def record(array, dims=None):
    header = TensorMessage(dtype=FLOAT32, dims=dims or array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.astype("<f4").tobytes()


def add_op(block, kind, inputs, outputs, **attributes):
    op = block.ops.add(type=kind.encode())
    for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
        for slot, names in given.items():
            slots.add(name=slot.encode(), variables=[name.encode() for name in names.split()])
    for name, value in attributes.items():
        if isinstance(value, list):
            op.attributes.add(name=name.encode(), kind=11, longs=value)
        elif isinstance(value, float):
            op.attributes.add(name=name.encode(), kind=1, float=value)
        else:
            op.attributes.add(name=name.encode(), kind=0, int=value)


def write_graph(folder, ops, parameters=None, shape=(-1, 3), feeds=("x",), dtype="float32", release=0):
    """A __model__ from `x` to `y`. Each op is (type, inputs, outputs, attributes), and each parameter has a shape."""
    program = ProgramMessage(version={"release": release})
    block = program.blocks.add()
    for name, dims in {**dict.fromkeys(feeds, shape), **(parameters or {})}.items():
        declared = {"kind": DENSE, "dense": {"tensor": {"dtype": CODES[dtype], "dims": dims}}}
        block.variables.add(name=name.encode(), type=declared, persistable=name not in feeds)
    for column, name in enumerate(feeds):
        add_op(block, "feed", {"X": "feed"}, {"Out": name}, col=column)
    for kind, inputs, outputs, attributes in ops:
        add_op(block, kind, inputs, outputs, **attributes)
    add_op(block, "fetch", {"X": "y"}, {"Out": "fetch"}, col=0)
    folder.mkdir(exist_ok=True)
    (folder / "__model__").write_bytes(program.SerializeToString())
    return folder


W, B = np.arange(6.0).reshape(3, 2), np.array([10.0, 20.0])


def write_linear(folder, weight="w"):
    """x @ W + B, with a file for each parameter."""
    ops = [
        ("mul", {"X": "x", "Y": weight}, {"Out": "y"}, {}),
        ("elementwise_add", {"X": "y", "Y": "b"}, {"Out": "y"}, {}),
    ]
    write_graph(folder, ops, {weight: W.shape, "b": B.shape})
    (folder / weight).write_bytes(record(W))
    (folder / "b").write_bytes(record(B))
    return folder

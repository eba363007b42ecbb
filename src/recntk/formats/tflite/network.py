"""The tensors and operators of a .tflite file's main graph. The numbers of fields and ops are those of its schema 3."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from recntk.formats.tflite.flatbuffer import Table, numbers_at

MAGIC, VERSION = b"TFL3", 3
MOST_BYTES, MOST_AXES, MOST_OPERANDS = 2**31 - 1, 8, 256
_TYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 9: "i1"}
OP_NAMES = (
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR "
    "FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC "
    "LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH "
    "SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE "
    "BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM "
    "ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE "
    "TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK "
    "LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL "
    "FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL "
    "REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND "
    "HARD_SWISH IF WHILE"
)
Item = TypeVar("Item")


def is_tflite(path: Path) -> bool:
    """Whether a file is one by its name or by its first bytes."""
    if path.suffix.lower() == ".tflite" or not path.is_file():
        return path.suffix.lower() == ".tflite"
    with open(path, "rb") as file:
        return file.read(8)[4:] == MAGIC


@dataclass(eq=False)
class Tensor:
    """A quantized tensor has a scale and a zero point, or one of each for each place along `axis`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    data: np.ndarray | None
    scale: np.ndarray
    zero: np.ndarray
    axis: int


@dataclass
class Operator:
    """An input that is left out is None."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Table


@dataclass
class Network:
    """The operators are in running order."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


def _entry(items: list[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _short(table: Table, field: int, limit: int, what: str) -> list[int]:
    if len(values := table.numbers(field)) > limit:
        raise ValueError(f"it has {len(values)} {what}, and the limit is {limit}")
    return values.tolist()


def _tensor(table: Table, buffers: list[Table]) -> Tensor:
    name, shape, code = table.text(3), tuple(_short(table, 0, MOST_AXES, "axes in a tensor")), table.number(1, "i1")
    if code not in _TYPES or table.table(6).place is not None:
        raise ValueError(f"its tensor {name!r} is sparse, or of a type that is not supported (number {code})")
    dtype, stored = np.dtype(_TYPES[code]), _entry(buffers, table.number(2, "u4"), "buffer")
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or size > MOST_BYTES:
        raise ValueError(f"its tensor {name!r} has the shape {shape}, and the limit is 2 GiB")
    is_after_the_tables = stored.number(1, "u8") > 1
    raw = (
        numbers_at(table.data, stored.number(1, "u8"), "u1", stored.number(2, "u8"))
        if is_after_the_tables
        else stored.numbers(0, "u1")
    )
    if len(raw) not in (0, size):
        raise ValueError(f"its tensor {name!r} of shape {shape} and type {dtype} has {len(raw)} bytes")
    rounding = table.table(4)
    scale, zero = rounding.numbers(2, "f4")[: None if dtype.kind in "iu" else 0], rounding.numbers(3, "i8")
    axis = rounding.number(6) if len(shape) > 1 else 0  # Old files give a bias the axis of its weights.
    is_misfit = scale.size > 1 and (not len(raw) or axis < 0 or shape[axis : axis + 1] != scale.shape)
    if is_misfit or (scale.size and zero.size not in (0, 1, scale.size)):
        raise ValueError(f"its tensor {name!r} of shape {shape} has {scale.size} scales and {zero.size} zero points")
    data = raw.view(dtype).reshape(shape) if len(raw) or not size else None
    return Tensor(
        name, shape, dtype, data, scale, np.broadcast_to(zero[: scale.size] if zero.size else 0, scale.shape), axis
    )


def _op_name(table: Table) -> str:
    code, known = max(table.number(0, "i1"), table.number(3)), OP_NAMES.split()
    return table.text(1) or (known[code] if 0 <= code < len(known) else f"op number {code}")


def read_network(data: bytes) -> Network:
    """Raises ValueError for anything but a whole file."""
    if data[4:8] != MAGIC:
        raise ValueError(f"it does not have the mark {MAGIC.decode()} of a TensorFlow Lite model")
    root = Table.root(data)
    names, buffers, graph = list(map(_op_name, root.tables(1))), root.tables(4), _entry(root.tables(2), 0, "graph")
    tensors = [_tensor(table, buffers) for table in graph.tables(0)]

    def listed(table: Table, field: int) -> list[Tensor | None]:
        indices = _short(table, field, MOST_OPERANDS, "inputs or outputs")
        return [None if index == -1 else _entry(tensors, index, "tensor") for index in indices]

    operators = [
        Operator(_entry(names, op.number(0, "u4"), "op"), listed(op, 1), [*filter(None, listed(op, 2))], op.table(4))
        for op in graph.tables(3)
    ]
    return Network([*filter(None, listed(graph, 1))], [*filter(None, listed(graph, 2))], operators)

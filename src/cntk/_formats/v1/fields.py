"""The values of a v1 file, and what each type of node stores after its name in every version.

A kind is a `struct` code, such a code after `*` for a list, or one of: `text` (UTF-16 up to a zero), `real` (a number
of the node's type), `shape` (in Python's order), `image` (a shape, or in early files three 64-bit sizes) and `matrix`
(read as a flat array).

A layout is text of the form `key:kind key:kind@since`, with a kind and the first version that has the field. An
irregular one is a generator of such texts, which may look at the fields that came before.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cntk._base.source import MAX_RANK, Summing

MAX_TEXT = 1 << 16
"""The most characters that a name may have."""
REAL_OF_SIZE = {2: np.float16, 4: np.float32, 8: np.float64}
_TEXT = re.compile(rb"((?:[^\0].|\0[^\0]){0,%d}+)\0\0" % MAX_TEXT, re.DOTALL)


def encoded(text: str) -> bytes:
    """A text as files hold it."""
    if "\0" in text or len(text) > MAX_TEXT:
        raise ValueError(f"The name {text[:50]!r} cannot be kept in a v1 model.")
    return text.encode("utf-16-le") + b"\0\0"


class Reader:
    """Takes values from a file's bytes. `real` is the element type of the node at hand."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0
        self.real: Any = np.float32

    def _take(self, size: int) -> int:
        start, left = self.at, len(self.data) - self.at
        if size > left:
            raise ValueError(f"it is cut short or damaged: {size} bytes are needed at byte {start} and {left} are left")
        self.at += size
        return start

    def _array(self, dtype: Any, count: int) -> np.ndarray:
        stored = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(self.data, stored, count, self._take(count * stored.itemsize))

    def sees(self, marker: str, ahead: int = 0) -> bool:
        """Whether this marker comes next, or after `ahead` bytes."""
        return self.data.startswith(encoded(marker), self.at + ahead)

    def skip(self, marker: str) -> bool:
        """Pass this marker if it comes next."""
        found = self.sees(marker)
        self.at += found * len(encoded(marker))
        return found

    def expect(self, marker: str) -> None:
        """Pass this marker, which must come next."""
        if not self.skip(marker):
            raise ValueError(f"it is cut short or damaged: the marker {marker} is missing at byte {self.at}")

    def read(self, kind: str) -> Any:
        """The next value."""
        if len(kind) == 1:
            return struct.unpack_from(f"<{kind}", self.data, self._take(struct.calcsize(f"<{kind}")))[0]
        if kind.startswith("*"):
            return self._array(kind[1], self.read("Q")).tolist()
        return getattr(self, f"_{kind}")()

    def _text(self) -> str:
        found = _TEXT.match(self.data, self.at)
        if found is None:
            raise ValueError(f"it is cut short or damaged: the name at byte {self.at} has no end")
        self.at = found.end()
        return found[1].decode("utf-16-le", "replace")

    def _real(self) -> float:
        return float(self._array(self.real, 1)[0])

    def _shape(self) -> tuple[int, ...]:
        rank = self.read("I")
        if rank > MAX_RANK:
            raise ValueError(f"it is damaged: a shape before byte {self.at} has {rank} axes")
        return tuple(self._array("I", rank).tolist()[::-1])

    def _image(self) -> tuple[int, ...]:
        first, second = self.data[self.at : self.at + 4], self.data[self.at + 4 : self.at + 8]
        if any(second) or not any(first):
            return self._shape()
        width, height, channels = self._array("Q", 3).tolist()
        return height, width, channels

    def _matrix(self) -> np.ndarray:
        if self.read("c") != b"d":
            raise ValueError(f"the matrix before byte {self.at} is sparse or damaged")
        self.expect("BMAT")
        size, _, _, rows, columns = map(self.read, ("Q", "text", "i", "Q", "Q"))
        if size not in REAL_OF_SIZE:
            raise ValueError(f"it is damaged: the matrix before byte {self.at} has elements of {size} bytes")
        values = self._array(REAL_OF_SIZE[size], rows * columns).astype(REAL_OF_SIZE[size])
        self.expect("EMAT")
        return values


class Writer:
    """Puts values into a file. `real` is the element type of the node at hand."""

    def __init__(self, file: Summing) -> None:
        self._file = file
        self.real: Any = np.float32

    def mark(self, *texts: str) -> None:
        """Write markers or names."""
        self._file.write(b"".join(map(encoded, texts)))

    def write(self, kind: str, value: Any) -> None:
        """Write one value."""
        if len(kind) == 1:
            self._file.write(struct.pack(f"<{kind}", value))
        elif kind.startswith("*"):
            self._file.write(struct.pack(f"<Q{len(value)}{kind[1]}", len(value), *value))
        elif kind == "text":
            self.mark(value)
        elif kind == "real":
            self.write(np.dtype(self.real).char, value)
        elif kind == "matrix":
            self._matrix(np.asarray(value, self.real))
        else:
            self._file.write(struct.pack(f"<I{len(value)}I", len(value), *value[::-1]))

    def _matrix(self, values: np.ndarray) -> None:
        rows = values.shape[-1] if values.ndim else 1
        self._file.write(b"d" + encoded("BMAT") + struct.pack("<Q", values.itemsize) + encoded("unnamed"))
        self._file.write(struct.pack("<iQQ", 0, rows, values.size // max(rows, 1)))
        self._file.write_array(values, values.dtype.newbyteorder("<"))
        self.mark("EMAT")


Fields = dict[str, Any]
Layout = str | Callable[[Fields, int], Iterator[str]]

SAME_NAME = (
    "Abs Acos Asin Asinh Assign Atan Atanh Cosh CosDistance CosDistanceWithNegativeSamples ElementTimes Equal Exp "
    "Floor Gather Greater GreaterEqual Hardmax LabelsToGraph Less LessEqual Log LogPlus LogSoftmax Minus Negate "
    "NotEqual PackedIndex Pass Plus Pow Reciprocal ReconcileDynamicAxis Sigmoid Sin Sinh Softmax Sqrt StableSigmoid "
    "StopGradient StraightThrough Tan Tanh"
)
PLAIN: dict[str, tuple[str, tuple[int, ...]]] = {
    **{name: (name, ()) for name in SAME_NAME.split()},
    "ClassificationError": ("ClassificationError", (1, 0)),
    "Clip": ("Clip", (2, 0, 1)),
    "Cosine": ("Cos", ()),
    "CrossEntropyWithSoftmax": ("CrossEntropyWithSoftmax", (1, 0)),
    "ExponentialLinearUnit": ("ELU", ()),
    "GatherPacked": ("GatherPacked", (1, 0)),
    "If": ("Select", ()),
    "LambdaRank": ("LambdaRank", (1, 0)),
    "Logistic": ("Logistic", (1, 0)),
    "NDCG1Eval": ("NDCG", (1, 0)),
    "RectifiedLinear": ("ReLU", ()),
    "ScatterPacked": ("ScatterPacked", (2, 1, 0)),
    "SquareError": ("SquaredError", ()),
    "SumElements": ("SumAll", ()),
    "ToBatchAxisNode": ("ToBatchAxis", ()),
    "ToSequenceLike": ("ToSequenceLikeOp", ()),
    "UnpackBatchAxis": ("UnpackBatchAxis", ()),
}
"""The node types without fields that are one primitive each: its name, and which inputs are its first operands."""

FORMER_NAMES = {
    **dict.fromkeys(("ColumnElementTimes", "RowElementTimes", "Scale"), "ElementTimes"),
    "Delay": "PastValue",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarDeNormalizationNode": "PerDimMeanVarDeNormalization",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RNN": "OptimizedRNNStack",
    "RowSlice": "Slice",
    "Transpose": "TransposeDimensions",
}

_WITHOUT_FIELDS = (
    "ClassBasedCrossEntropyWithSoftmax CRF CrossEntropy DiagTimes Diagonal DummyCriterion DynamicAxis "
    "GMMLogLikelihood KhatriRaoProduct LookupTable MatrixL1Reg MatrixL2Reg OutputMultiplexer "
    "PerDimMeanVarDeNormalization PerDimMeanVarNormalization SequenceDecoderNode SequenceWithSoftmax SumColumnElements"
)
_STREAM = "seed:Q@16 offset:Q@16"
_WINDOW = (
    "window:shape maps:shape strides:shape sharing:*? auto_pad:*? lower:shape upper:shape pool:i layout:i memory:Q "
    "transpose:?@9 output:shape@20 ceil:?@21 include_pad:?@23"
)


def _input(fields: Fields, version: int) -> Iterator[str]:
    yield "rows:Q columns:Q shape:image axes:I@8"
    if fields.get("axes"):
        yield "axis:text@8"
    yield "rate:f@10"


def _parameter(fields: Fields, version: int) -> Iterator[str]:
    if version >= 3:
        yield "rate:f shape:shape"
    else:
        yield "rate:? rows:Q columns:Q"
        if not fields["rows"]:
            yield "shape:image"
    yield "value:matrix"


def _delay(fields: Fields, version: int) -> Iterator[str]:
    yield "steps:i shape:shape" if version > 3 else "steps:i rows:Q columns:Q"
    yield "initial:real@2"


def _convolution(fields: Fields, version: int) -> Iterator[str]:
    if version < 5:
        yield "width:Q height:Q across:Q down:Q map_count:I layout:I pad:? memory:Q"
    else:
        yield f"{_WINDOW} planar:? dilation:shape@18"


def _batch_normalization(fields: Fields, version: int) -> Iterator[str]:
    if version >= 6:
        count = "minibatches:Q" if version < 13 else "is_fresh:?" if version == 19 else "count:Q"
        yield f"spatial:? time_constant:d blend:d layout:i {count} epsilon:d own_engine:?"
        return
    yield "revision:i readable:i evaluating:? spatial:?"
    revision = fields["revision"] - 0x10000
    yield "time_constant:d" if revision >= 4 else "factor:d"
    if revision >= 2:
        yield "layout:i minibatches:Q"
    if revision >= 3:
        yield "epsilon:d own_engine:?"


def _transpose(fields: Fields, version: int) -> Iterator[str]:
    yield "first:i@3 second:i@3"
    if version >= 25 and fields["first"] == fields["second"] == 0:
        yield "order:*Q"


def _slice(fields: Fields, version: int) -> Iterator[str]:
    yield "count:i@22"
    for index in range(fields.get("count", 1)):
        yield f"begin{index}:q length{index}:q axis{index}:i@3 stride{index}:i@27"


def _reduce(fields: Fields, version: int) -> Iterator[str]:
    yield "count:i@27"
    for index in range(fields.get("count", 1)):
        yield f"axis{index}:i"
    yield "operation:text keep:?@24"


LAYOUTS: dict[str, Layout] = {
    **dict.fromkeys([*PLAIN, *_WITHOUT_FIELDS.split()], ""),
    **dict.fromkeys(("InputValue", "SparseInputValue"), _input),
    **dict.fromkeys(("PastValue", "FutureValue"), _delay),
    **dict.fromkeys(("Mean", "InvStdDev"), "computed:? value:matrix"),
    **dict.fromkeys(("Times", "TransposeTimes"), "output_rank:Q@3 map_rank:i@12"),
    **dict.fromkeys(("Pooling", "MaxUnpooling"), _WINDOW),
    **dict.fromkeys(("MaxPooling", "AveragePooling"), "width:I layout:I height:Q across:Q down:Q"),
    **dict.fromkeys(("RandomSample", "RandomSampleInclusionFrequency"), f"duplicates:? samples:Q {_STREAM}"),
    "BatchNormalization": _batch_normalization,
    "Convolution": _convolution,
    "Crop": "x:d y:d",
    "Dropout": _STREAM,
    "EditDistanceError": "substitution:f deletion:f insertion:f squash:? ignored:*Q",
    "EnvironmentInput": "property:text",
    "ForwardBackward": "delay:i blank:Q",
    "LatticeSequenceWithSoftmax": "symbols:text phones:text states:text transitions:text config:text "
    "drop:d smoothing:d acoustic:d language:d word_penalty:d boost:d mbr:? align:?",
    "LearnableParameter": _parameter,
    "LegacyReshape": "rows:Q shape:image",
    "NCEBasedCrossEntropyWithSoftmax": "mode:i",
    "OptimizedRNNStack": "bidirectional:Q layers:Q hidden:Q cell:text axis:i@14",
    "ReduceElements": _reduce,
    "Reshape": "begin:i end:i shape:shape",
    "ROIPooling": "output:shape pool:i@26 scale:d@26",
    "RowRepeat": "repeats:Q",
    "RowStack": "axis:i@3",
    "Slice": _slice,
    "ToSequence": "axis:text",
    "TransposeDimensions": _transpose,
    "UnpackSequence": "padding:real no_mask:?",
    "Where": "axis:text@11",
}


def layout_of(op: str, fields: Fields, version: int) -> Iterator[tuple[str, str]]:
    """The key and kind of each field. A reader puts each value into `fields` before it asks for the next."""
    layout = LAYOUTS[op]
    for text in [layout] if isinstance(layout, str) else layout(fields, version):
        for item in text.split():
            field, _, since = item.partition("@")
            if version >= int(since or 0):
                key, kind = field.split(":")
                yield key, kind

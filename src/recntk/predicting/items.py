"""A user's data file as a series of items for one input: samples, or whole sequences."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import scipy.sparse

import cntk
from cntk._base.text import text_lines
from recntk.pictures import SUFFIXES
from recntk.predicting.backend import Port
from recntk.predicting.tables import number_rows

_PICTURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0|P[1-6]\s+[#0-9]", re.DOTALL
)
_CTF_LINE = re.compile(r"[0-9]*\s*\|")
_CTF_FIELD = re.compile(r"\|([^\s|#][^\s|]*)([^|]*)")


def kind_of(path: Path) -> str:
    """What a file holds, told by its content: "npy", "picture", "ctf" or "csv"."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    with open(path, "rb") as file:
        head = file.read(16)
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if _PICTURE.match(head) or path.suffix.lower() in SUFFIXES:
        return "picture"
    return "ctf" if any(_CTF_LINE.match(text) for _, text in itertools.islice(text_lines(str(path)), 1)) else "csv"


def npy_items(path: Path, port: Port) -> Iterator[Any]:
    """One sample or a stack of them. For a sequence input a stack is one sequence, and one more axis lists several."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} is not a whole array of numbers: {error}.") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"{path} holds no numbers, but an array of type {array.dtype} and shape {array.shape}.")
    wanted = port.shape
    # Axes of size 1 in front, as BrainScript has them, need not be there, and a sample may be flattened.
    forms = [wanted[start:] for start in range(len(wanted) + 1) if set(wanted[:start]) <= {1}]
    forms += [(port.size,)] if min(wanted, default=0) > 0 else []
    for form in forms:
        lead = array.ndim - len(form)
        fits = lead >= 0 and all(size < 0 or size == own for size, own in zip(form, array.shape[lead:], strict=True))
        if fits and (lead <= 1 + port.is_sequence or (lead == 2 and array.shape[1] == 1)):
            free = iter(own for size, own in zip(form, array.shape[lead:], strict=True) if size < 0)
            sample = tuple(next(free) if size < 0 else size for size in wanted)
            steps = (array.shape[lead - 1] if lead else 1,) * port.is_sequence
            return iter(array.reshape(-1, *steps, *sample))
    raise ValueError(f"{path} has the shape {array.shape}, but a sample of {port.name!r} has the shape {wanted}.")


def csv_items(path: Path, port: Port, columns: Sequence[str] = ()) -> Iterator[Any]:
    """A sample in each row. For a sequence input the file is one sequence, or each row is one if rows are longer."""
    size, sequences = port.size, []
    for number, values in number_rows(path, columns):
        if len(values) % size if port.is_sequence else len(values) != size:
            amount = f"{size} for each step" if port.is_sequence else size
            raise ValueError(
                f"{path}, line {number}: the row has {len(values)} values, but {port.name!r} takes {amount}."
            )
        if port.is_sequence:
            sequences.append(values.reshape(-1, *port.shape))
        else:
            yield values.reshape(port.shape)
    yield from [np.concatenate(sequences)] if set(map(len, sequences)) == {1} else sequences


def ctf_items(path: Path, port: Port, field: str | None, is_alone: bool) -> Iterator[Any]:
    """One field of a CTF file: `field`, the one named like the input, or for a lone input the one that fits it."""
    seen: dict[str, list[str]] = {}
    for _, text in itertools.islice(text_lines(str(path)), 1000):
        for name, values in _CTF_FIELD.findall(text):
            seen[name] = seen.get(name) or values.split()
    sparse = {name for name, values in seen.items() if not values or ":" in values[0]}
    if field is None and port.name not in seen and is_alone:
        dense = [name for name, values in seen.items() if name not in sparse and len(values) == port.size]
        fitting = list(sparse) if port.is_sparse and sparse else dense or list(seen)
        field = fitting[0] if len(fitting) == 1 else None
    field = field or port.name
    if field not in seen:
        raise ValueError(f"{path} has the fields {', '.join(seen)}; choose one with --field {port.name}=FIELD.")
    stream = cntk.io.StreamDef(field, port.size, is_sparse=field in sparse)
    reader = cntk.io.CTFDeserializer(path, cntk.io.StreamDefs(data=stream))
    source = cntk.io.MinibatchSource(reader, randomize=False, max_sweeps=1)
    while batch := source.next_minibatch(max(1, 2**20 // (1 if field in sparse else port.size))):
        for steps in batch[source.streams.data].data.as_sequences():
            if not (scipy.sparse.issparse(steps) and port.is_sparse and math.prod(port.shape[:-1]) == 1):
                steps = (steps.toarray() if scipy.sparse.issparse(steps) else steps).reshape(-1, *port.shape)
            yield from [steps] if port.is_sequence else steps

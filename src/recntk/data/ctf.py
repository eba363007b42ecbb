"""CNTK's text format: a field as items for an input, and the survey of a whole file."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cntk
from cntk._base.text import decode, open_for_scanning
from cntk._readers.deserializer import Stream
from cntk._readers.statistics import FileStatistics
from recntk.data.outputs import CBF, check_output
from recntk.spec import Port

_LINE = re.compile(r"[0-9]*\s*\|")
_FIELD = re.compile(r"\|([^\s|#][^\s|]*)([^|]*)")


def first_lines(path: Path, count: int) -> list[str]:
    """So many of a text file's lines that are not blank, without reading the rest."""
    with open_for_scanning(str(path)) as file:
        return [decode(line) for line in itertools.islice(filter(None, map(bytes.strip, file)), count)]


def is_ctf(path: Path) -> bool:
    """Whether a text file's first line is one of CTF."""
    return any(map(_LINE.match, first_lines(path, 1)))


def ctf_items(path: Path, port: Port, field: str | None, is_alone: bool) -> Iterator[Any]:
    """One field of a CTF file: `field`, the one named like the input, or for a lone input the one that fits it."""
    import scipy.sparse

    seen: dict[str, list[str]] = {}
    for text in first_lines(path, 1000):
        for name, values in _FIELD.findall(text):
            seen[name] = seen.get(name) or values.split()
    sparse = {name for name, values in seen.items() if not values or ":" in values[0]}
    if field is None and port.title not in seen and is_alone:
        dense = [name for name, values in seen.items() if name not in sparse and len(values) == port.size]
        fitting = list(sparse) if port.is_sparse and sparse else dense or list(seen)
        field = fitting[0] if len(fitting) == 1 else None
    field = field or port.title
    if field not in seen:
        raise ValueError(f"{path} has the fields {', '.join(seen)}; choose one with --field {port.title}=FIELD.")
    stream = cntk.io.StreamDef(field, port.size, is_sparse=field in sparse)
    reader = cntk.io.CTFDeserializer(path, cntk.io.StreamDefs(data=stream))
    source = cntk.io.MinibatchSource(reader, randomize=False, max_sweeps=1)
    while batch := source.next_minibatch(max(1, 2**20 // (1 if field in sparse else port.size))):
        for steps in batch[source.streams.data].data.as_sequences():
            if not (scipy.sparse.issparse(steps) and port.is_sparse and math.prod(port.shape[:-1]) == 1):
                steps = (steps.toarray() if scipy.sparse.issparse(steps) else steps).reshape(-1, *port.shape)
            yield from [steps] if port.is_sequence else steps


def survey(path: Path, streams: Sequence[tuple[str, int, bool]] = (), target: Path | None = None) -> FileStatistics:
    """Read all of a CTF or CBF file, and write it as CBF to `target` if that is given.

    Each stream is a name, a width and whether it is sparse. Without any, they are found.
    """
    if target is not None:
        check_output(target, [path], CBF)
    found = FileStatistics(str(path), [Stream(name, (width,), is_sparse) for name, width, is_sparse in streams])
    if target is None:
        found.check()
    else:
        found.convert(str(target))
    return found

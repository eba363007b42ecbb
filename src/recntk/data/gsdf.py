"""ELL's generalized sparse data format: a line for each example, with its class and then its values.

An image's values go by row, column and channel, with blue first. ELL does not record its size; we do, in a comment.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.text import quoted, text_lines
from recntk.data.examples import Example, Listing, check_classes, read_folder, read_map, readable
from recntk.data.outputs import GSDF, check_output
from recntk.spec import ANTIALIASED, Preprocessing, read_labels

MOST_VALUES = 1 << 26
"""The most values that an example may have."""
_NAME = re.compile(r"#\s*([+-]?\d{1,9})\s*:\s*(.+)", re.ASCII)
_SIZE = re.compile(r"#\s*Pictures of (\d{1,9}) rows and (\d{1,9}) columns, (BGR|RGB|GRAY)", re.ASCII)
_CLASS = re.compile(r"(?:\(\s*(\S+?)\s*,\s*([^\s)]+)\s*\)|(\S+))\s*(.*)")
_INDEX = re.compile(r"(\+?)(\d{1,18})", re.ASCII)


@dataclass(frozen=True)
class _Row:
    where: str
    label: int
    importance: float
    values: np.ndarray
    places: np.ndarray | None
    """The index of each value, unless they simply follow one another."""

    @property
    def length(self) -> int:
        return len(self.values) if self.places is None else int(self.places[-1]) + 1

    def image(self, layout: Preprocessing, planes: int = 3) -> np.ndarray:
        if planes > 3:
            raise ValueError(f"{self.where} has no fourth band, which the model takes.")
        flat = np.zeros(math.prod(layout.shape), self.values.dtype)
        flat[slice(len(self.values)) if self.places is None else self.places] = self.values
        pixels = flat.reshape(layout.height, layout.width, -1)
        return pixels[..., {"BGR": [0, 1, 2], "RGB": [2, 1, 0], "GRAY": [0, 0, 0]}[layout.channels]]


def _number(text: str, where: str) -> float:
    try:
        if abs(number := float(text)) <= float(np.finfo(np.float32).max):
            return number
    except ValueError:
        pass
    raise ValueError(f"{where}: expected a number, found {quoted(text)}.")


def _places(entries: Sequence[str], where: str) -> np.ndarray:
    places = [-1]
    for entry in entries:
        place = places[-1] + 1
        if ":" in entry:
            index = _INDEX.fullmatch(entry.rpartition(":")[0])
            place = int(index[2]) + (max(places[-1], 0) if index[1] else 0) if index else -1
        if not places[-1] < place < MOST_VALUES:
            raise ValueError(f"{where}: indices must rise from 0 to below {MOST_VALUES}, found {quoted(entry)}.")
        places.append(place)
    return np.array(places[1:])


def _row(text: str, where: str) -> _Row:
    weight, bracketed, plain, rest = next(_CLASS.finditer(text)).groups()
    label, importance = _number(bracketed or plain, where), _number(weight or "1", where)
    if label < -1 or label % 1 or importance < 0:
        found = quoted(text.removesuffix(rest).strip())
        raise ValueError(f"{where}: expected a class from 0, +1, -1 or (weight, class), found {found}.")
    entries = rest.split()
    places = _places(entries, where) if ":" in rest else None
    numbers = entries if places is None else [entry.rpartition(":")[2] for entry in entries]
    try:
        values = np.array(numbers, np.float64)
    except ValueError:
        values = np.array([np.nan])
    if not (abs(values) <= np.finfo(np.float32).max).all():
        values = np.array([_number(number, where) for number in numbers])
    are_bytes = (values.clip(0, 255).round() == values).all()
    return _Row(where, int(label), importance, values.astype(np.uint8 if are_bytes else np.float32), places)


def _layout(path: Path, rows: list[_Row], recorded: Preprocessing | None, wanted: Preprocessing) -> Preprocessing:
    """The recorded size; else that of the model, if the rows suit it; else a square."""
    lengths = Counter(row.length for row in rows if row.places is None and row.length)
    length = lengths.most_common(1)[0][0] if lengths else 0
    side, grey_side = math.isqrt(length // 3), math.isqrt(length)
    guesses = [(wanted.height, wanted.width, "GRAY" if wanted.channels == "GRAY" else "BGR")]
    guesses += [(wanted.height, wanted.width, "BGR"), (side, side, "BGR"), (grey_side, grey_side, "GRAY")]
    layouts = (Preprocessing(*guess) for guess in guesses if guess[0])
    layout = recorded or next((one for one in layouts if length in (0, math.prod(one.shape))), None)
    if layout is None:
        raise ValueError(
            f"{path} has {length} values in a line, which is neither the model's {wanted.shape} nor a square image."
        )
    size = math.prod(layout.shape)
    if size > MOST_VALUES:
        raise ValueError(f"{path} has images of shape {layout.shape}, which is more than {MOST_VALUES} values.")
    is_sparse = any(row.places is not None for row in rows)
    for row in rows:
        if row.length > size or (row.length < size and not is_sparse):
            raise ValueError(f"{row.where} has {row.length} values, but an image of {layout.shape} has {size}.")
    return layout


def is_gsdf(path: Path) -> bool:
    """Whether a file is meant as a .gsdf, by its name or else by a first example that is all numbers."""
    rows = (re.split("#|//", text, maxsplit=1)[0] for _, text in text_lines(path))
    return path.suffix.lower() == ".gsdf" or bool(re.fullmatch(r"[-+\d\s.:eE(),]{16,}", next(filter(None, rows), "")))


def read_gsdf(path: Path, wanted: Preprocessing) -> Listing:
    """The examples in a file, for a model that takes images like `wanted`. The classes -1 and +1 become 0 and 1."""
    rows, names, recorded = [], {}, None
    for line, text in text_lines(path):
        if content := re.split("#|//", text, maxsplit=1)[0].strip():
            rows.append(_row(content, f"{path}, line {line}"))
        elif not rows and (name := _NAME.fullmatch(text)):
            names[int(name[1])] = name[2]
        elif size := _SIZE.fullmatch(text):
            stated = Preprocessing(int(size[1]), int(size[2]), size[3])
            if recorded not in (None, stated):
                raise ValueError(f"{path}, line {line}: the images change their size or their channels.")
            recorded = stated
    if not rows:
        raise ValueError(f"{path} has no examples.")
    layout = _layout(path, rows, recorded, wanted)
    if -1 in names or any(row.label < 0 for row in rows):
        if odd := next((row for row in rows if abs(row.label) != 1), None):
            raise ValueError(f"{odd.where}: a file with the class -1 can have only +1 besides, found {odd.label}.")
        names = {0: names[-1], 1: names.get(1, "positive")} if -1 in names else {0: "negative", 1: "positive"}
    examples = [
        Example(row.where, max(row.label, 0), functools.partial(row.image, layout), row.importance) for row in rows
    ]
    return Listing(path, examples, names)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def write_gsdf(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    size: tuple[int, int] = (224, 224),
    channels: str = "BGR",
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    positive: str | None = None,
    skip_unreadable: bool = False,
) -> dict[str, int]:
    """Write labelled images in ELL's .gsdf format, and give the number written of each class.

    Args:
        data: A folder with a subfolder for each class, or a map file.
        output: The file to write.
        size: The height and width to which the images are cropped and scaled.
        channels: The order of colours: "BGR", "RGB" or "GRAY".
        labels: The classes' names in order, or a file with one on each line. By default, those that `data` gives.
        positive: A class to label +1, with all others as -1. By default the classes are numbered from 0.
        skip_unreadable: Warn of an image that cannot be read, and go on without it.
    """
    data, layout = Path(data), Preprocessing(*size, channels, resample=ANTIALIASED)
    if layout.shape[0] > 3:
        raise ValueError(f"The channels of a .gsdf file must be BGR, RGB or GRAY, got {channels!r}.")
    listing = read_folder(data) if data.is_dir() else read_map(data)
    check_output(output, itertools.chain([labels], listing.files()), GSDF)
    names = listing.labels() if labels is None else read_labels(labels)
    examples, codes = listing.numbered(names), list(range(len(names)))
    heading = dict(enumerate(names))
    if positive is not None:
        if positive not in names:
            raise ValueError(f"{data} has no class {positive!r}; its classes are {', '.join(names)}.")
        codes = [1 if name == positive else -1 for name in names]
        heading = {-1: names[codes.index(-1)] if len(names) == 2 else f"not {positive}", 1: positive}
    lines = ["# Category labels", *(f"# {code} : {_one_line(name)}" for code, name in heading.items())]
    lines.append(f"# Pictures of {layout.height} rows and {layout.width} columns, {layout.channels}")
    counts: Counter[int] = Counter()
    spelt = np.array([str(value) for value in range(256)], object)
    with atomic_write(output) as file:
        file.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
        for example, image in readable(examples, skip_unreadable):
            own = int(example.label)
            values = " ".join(spelt[layout.apply(image).transpose(1, 2, 0).astype(np.uint8).ravel()])
            remark = _one_line(f"class={names[own]}, source={example.where}")
            file.write(f"{codes[own]} {values} # {remark}\n".encode(errors="replace"))
            counts[own] += 1
        check_classes(data, names, counts)
    return {name: counts[own] for own, name in enumerate(names)}

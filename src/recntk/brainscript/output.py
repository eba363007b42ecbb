"""The action `write`: the values of nodes as text, or as HTK files."""

from __future__ import annotations

import contextlib
import itertools
import re
import struct
import sys
from collections.abc import Iterator

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.text import decode, text_lines
from cntk._values.batches import Batch
from cntk._values.sparse import Sparse
from recntk.brainscript.config import Config, sizes
from recntk.brainscript.evaluation import network_of, nodes_named
from recntk.brainscript.figures import Nodes
from recntk.brainscript.log import log, warn, warn_of_unread
from recntk.brainscript.readers.epochs import Reader
from recntk.brainscript.syntax import local_path

_PIECES = {
    "sequenceSeparator": "",
    "sequencePrologue": "",
    "sequenceEpilogue": "\n",
    "sampleSeparator": "\n",
    "elementSeparator": " ",
}
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\s": " "}
_HTK_PERIOD, _HTK_USER = 100_000, 9


def _sequences(batch: Batch, shape: tuple[int, ...], is_dynamic: bool) -> list[np.ndarray]:
    """Each sequence with a row for each sample. A node without samples counts as one sequence of its columns."""
    rows = batch.data.toarray() if isinstance(batch.data, Sparse) else batch.data
    if not is_dynamic:
        return [rows.reshape(-1, shape[0] if shape else 1)]
    rows = rows.reshape(len(rows), -1)
    offsets = range(len(rows) + 1) if batch.layout is None else batch.layout.offsets.tolist()
    return [rows[begin:end] for begin, end in itertools.pairwise(offsets)]


class _Text:
    """A `format` block, for one node."""

    def __init__(self, block: Config, name: str, shape: tuple[int, ...]) -> None:
        self._name, self._shape = name, shape
        self._is_category = block.has_own("type") and block.choice("type", ["real", "category"]) == "category"
        self._by_sample = block.flag("transpose", True)
        self.prologue, self.epilogue = block.string("prologue", ""), block.string("epilogue", "")
        self._pieces = [block.string(piece, default) for piece, default in _PIECES.items()]
        path, precision = block.path("labelMappingFile", ""), block.string("precisionFormat", "")
        if not re.fullmatch(r"[-+ #0]*\d{0,3}(\.\d{0,3})?", precision):
            raise block.error("precisionFormat", 'precisionFormat is what stands between % and f, such as "8.2".')
        self._labels = [label for _, label in text_lines(path)] if path and self._is_category else []
        if self._labels and len(self._labels) not in (np.prod(shape), *shape[:1]):
            warn(f"{path} has {len(self._labels)} labels, which do not fit {name}. Numbers are written instead.")
            self._labels = []
        self._element = f"%{precision}{'s' if self._labels else 'd' if self._is_category else 'f'}"

    def _expanded(self, piece: str, marks: dict[str, object]) -> str:
        return re.sub(r"\\[nrts]|%[a-z]", lambda mark: str(marks.get(mark[0], mark[0])), piece) if piece else ""

    def of(self, sequences: list[np.ndarray], number: int, keys: np.ndarray | None) -> str:
        """The text of a minibatch."""
        marks: dict[str, object] = {**_ESCAPES, "%s": self._name, "%n": number}
        between, opening, closing, samples, elements = (self._expanded(piece, marks) for piece in self._pieces)
        is_varying = "%" in opening + samples
        texts, line = [], ""
        for at, rows in enumerate(sequences):
            if is_varying:
                marks |= {"%d": at, "%x": " ".join(map(str, [*self._shape, len(rows)]))}
                marks |= {} if keys is None else {"%k": decode(keys[at])}
                opening, samples = (self._expanded(self._pieces[piece], marks) for piece in (1, 3))
            if self._is_category:
                rows = (rows.shape[1] - 1 - rows[:, ::-1].argmax(1))[:, None]  # Of equal values, the last wins.
            table = (rows + 0 if self._by_sample else rows.T + 0).tolist()  # Adding makes -0 plain 0.
            if self._labels:
                table = [[self._labels[place % len(self._labels)] for place in row] for row in table]
            if not (line and self._by_sample):
                line = elements.replace("%", "%%").join([self._element] * len(table[0]))
            lines = [line % tuple(row) for row in table]
            if not (self._by_sample or self._is_category) and len(self._shape) > 1:
                places = itertools.product(*map(range, reversed(self._shape)))
                lines = [
                    f"[{','.join(map(str, place[::-1]))}]\t{own}" for place, own in zip(places, lines, strict=False)
                ]
            texts.append(opening + samples.join(lines) + closing)
        return between.join(texts)


def _write_htk(rows: np.ndarray, paths: Iterator[tuple[int, str]], section: Config) -> None:
    if (entry := next(paths, None)) is None:
        raise section.source.error(f"The list of {section.name} names fewer files than there are utterances.")
    with atomic_write(local_path(entry[1])) as file:
        file.write(struct.pack(">iiHH", len(rows), _HTK_PERIOD, 4 * rows.shape[1], _HTK_USER))
        file.write(rows.astype(">f4").tobytes())


def _htk_sections(writer: Config, names: list[str]) -> list[Config]:
    writer.choice("writerType", ["HTKMLFWriter", "HTKMLFReader"])
    writer.accept("outputNodeNames")
    found = [writer.block(name) for name in names]
    for section in found:
        section.accept("dim", "type")
    return found


def write(config: Config) -> None:
    """The action `write`."""
    network = network_of(config)
    if not (names := list(dict.fromkeys(nodes_named(config, "outputNodeNames", network) or network.outputs))):
        raise config.error("outputNodeNames", "The network has no output nodes, and outputNodeNames names none.")
    if config.flag("nodeUnitTest", False):
        raise config.error("nodeUnitTest", "Writing gradients is not supported.")
    nodes, has_keys = Nodes([network[name] for name in names]), config.flag("writeSequenceKey", False)
    reader = Reader(config.block("reader"), nodes.inputs, "write", has_keys)
    minibatches = reader.epoch(0, config.integer("epochSize", 0), sizes(config, "minibatchSize", 2048)[0])
    sections = _htk_sections(config.block("writer"), names) if "writer" in config else []
    lists = [text_lines(own.path("file" if own.has_own("file") else "scpFile")) for own in sections]
    path = "" if sections else config.path("outputPath")
    formats = [_Text(config.block("format", optional=True), name, network.shape(name)) for name in names]
    warn_of_unread(config)
    keys, samples, first = reader.keys() if has_keys else None, 0, 0
    with contextlib.ExitStack() as stack:
        files = [
            sys.stdout.buffer if path == "-" else stack.enter_context(atomic_write(f"{path}.{name}"))
            for name in names * bool(path)
        ]
        for file, form in zip(files, formats, strict=False):
            file.write(form.prologue.encode())
        for number, minibatch in enumerate(minibatches):
            done = nodes.run(minibatch)
            own_keys = None if keys is None else keys.take(range(first, first + minibatch.sequences), mode="wrap")
            for at, name in enumerate(names):
                sequences = _sequences(done.batch(at), network.shape(name), bool(nodes.variables[at].dynamic_axes))
                if files:
                    files[at].write(formats[at].of(sequences, number, own_keys).encode())
                for rows in sequences if sections else ():
                    _write_htk(rows, lists[at], sections[at])
            if path == "-":
                files[0].write(b"\n")
            samples, first = samples + minibatch.samples, first + minibatch.sequences
        for file, form in zip(files, formats, strict=False):
            file.write(form.epilogue.encode())
            file.flush()
    log(f"Written to {path}*\n" * bool(path) + f"Total Samples Evaluated = {samples}", stamp=False)

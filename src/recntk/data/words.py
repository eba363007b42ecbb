"""Plain text as items for an input: a sentence on each line, and a list of the model's words."""

from __future__ import annotations

import functools
import itertools
import math
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cntk._base.text import quoted, read_text, text_lines
from recntk.spec import Port

_FRAMES = (("BOS", "EOS"), ("<s>", "</s>"), ("<bos>", "<eos>"))
_UNKNOWN = ("<unk>", "<UNK>", "[UNK]", "UNK", "OOV", "<oov>")
_MOST_NUMBERS = 1 << 24


def read_words(path: Path, count: int | None = None) -> list[str]:
    """The words of a file, each at its number. That is its line's, from 0, unless all lines have one beside a tab.

    A blank line is a word, as a space is among letters, unless the file has `count` words without them.
    """
    lines = [line.strip() or " " for line in read_text(path).rstrip("\n\x1a").split("\n")]
    filled = [line for line in lines if line != " "]
    pairs = [[*line.split("\t"), " "][:2] for line in filled]
    for side in (0, 1) if any("\t" in line for line in filled) else ():
        if all(x[side].isdecimal() and int(x[side]) < _MOST_NUMBERS for x in pairs):
            numbered = {int(x[side]): x[1 - side] for x in pairs}
            return [numbered.get(number, "") for number in range(max(numbered) + 1)]
    return filled if len(filled) == count else lines


class Sentence(NamedTuple):
    """A line, its tokens with the marks for its start and end, and the places of those that the line has."""

    text: str
    tokens: list[str]
    own: slice


class Vocabulary:
    """Turns text into an input's items, which are one-hot rows or the words' numbers."""

    def __init__(self, path: Path, port: Port) -> None:
        self._port, self._step = port, port.shape if port.is_sequence else port.shape[1:]
        if not (port.is_sequence or (port.shape and port.shape[0] < 0)) or min(self._step, default=1) < 0:
            raise ValueError(f"The input {port.title!r} of shape {port.shape} takes no sequences of words.")
        self._width = math.prod(self._step)
        words = read_words(path, self._width)
        if self._width not in (1, len(words)):
            raise ValueError(f"{path} has {len(words)} words, but the input {port.title!r} takes {self._width}.")
        self._path, self._numbers = path, {word: number for number, word in reversed(list(enumerate(words))) if word}
        self._frame = next((pair for pair in _FRAMES if set(pair) <= self._numbers.keys()), None)
        self._are_letters = sum(len(word) == 1 for word in self._numbers) > 0.9 * len(self._numbers)

    def _known(self, token: str) -> int | None:
        forms = (
            unicodedata.normalize(form, x) for x in (token, token.lower(), token.upper()) for form in ("NFC", "NFD")
        )
        return next((self._numbers[x] for x in itertools.chain([token], forms) if x in self._numbers), None)

    @functools.cached_property
    def _unknown(self) -> int | None:
        return next((self._numbers[word] for word in _UNKNOWN if word in self._numbers), None)

    def _split(self, word: str) -> list[str]:
        """Chinese and Japanese have no spaces between words, and their models know single characters."""
        is_run = self._known(word) is None and "W" in map(unicodedata.east_asian_width, word)
        return list(word) if self._are_letters or (is_run and any(map(self._numbers.__contains__, word))) else [word]

    def _sentence(self, text: str) -> Sentence:
        text = unicodedata.normalize("NFC", text)
        is_spelt = self._are_letters and " " in self._numbers
        tokens = list(text) if is_spelt else [token for word in text.split() for token in self._split(word)]
        start = [self._frame[0]] if self._frame and tokens[0] != self._frame[0] else []
        end = [self._frame[1]] if self._frame and tokens[-1] != self._frame[1] else []
        return Sentence(text, start + tokens + end, slice(len(start), len(start) + len(tokens)))

    def items(self, path: Path) -> Iterator[tuple[Any, Sentence]]:
        """The item for each line of a file. A word that the model has no number for becomes a row of zeros."""
        import scipy.sparse

        lines, strange = list(text_lines(path)), dict[str, None]()
        if not lines:
            raise ValueError(f"{path} has no text.")
        for line, text in lines:
            sentence = self._sentence(text)
            known = list(map(self._known, sentence.tokens))
            strange |= {token: None for token, number in zip(sentence.tokens, known, strict=True) if number is None}
            numbers = [self._unknown if number is None else number for number in known]
            if self._width > 1:
                rows = [at for at, number in enumerate(numbers) if number is not None]
                ones = np.ones(len(rows), np.float32), (rows, [numbers[at] for at in rows])
                item = scipy.sparse.csr_matrix(ones, (len(numbers), self._width))
                yield item if self._port.is_sparse else item.toarray().reshape(-1, *self._step), sentence
            elif None in numbers:
                raise ValueError(f"{path}, line {line}: {quoted(next(iter(strange)))} is not in {self._path}.")
            else:
                yield np.array(numbers).reshape(-1, *self._step), sentence
        if strange:
            listed = quoted(" ".join(strange))
            warnings.warn(f"{self._path} lacks {len(strange)} of the words in {path}: {listed}.", stacklevel=2)

"""Putting a source's reader together from the descriptions of its deserializers, which may be joined by key."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk._base.text import DataError, quoted
from cntk._readers.columns import Column, MissingFrames, is_singles, take_rows
from cntk._readers.deserializer import Deserializer, Settings, compact, ones, running_total, sizing_stream
from cntk._readers.packer import FilePacker, Packer, Prefetcher
from cntk._readers.randomizer import Randomization
from cntk._readers.sampler import Limits


def _find(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each wanted key its first place among `keys`, or -1."""
    order = np.argsort(keys, kind="stable")
    places = order[np.minimum(keys[order].searchsorted(wanted), len(keys) - 1)]
    return np.where(keys[places] == wanted, places, -1)


class CompositeDeserializer(Deserializer):
    """The sequences of the first deserializer that all others have too, in its order and its chunks."""

    def __init__(self, members: Sequence[Deserializer], settings: Settings, by_frames: bool) -> None:
        first, *others = self.members = members
        self.path, self.chunks_per_block = first.path, first.chunks_per_block
        self.decodes = any(member.decodes for member in members)
        self.streams = [stream for member in members for stream in member.streams]
        names = [stream.name for stream in self.streams]
        if len(set(names)) < len(names):
            raise DataError(f"Each stream of a source needs a name of its own, but they are called {names}.")
        keys = first.keys()
        places = [np.arange(len(keys)), *(self._match(keys, other, settings) for other in others)]
        is_everywhere = np.logical_and.reduce([found >= 0 for found in places])
        if not is_everywhere.any():
            raise DataError(f"No sequence key is in all of {', '.join(member.path for member in members)}.")
        self._places = [found[is_everywhere] for found in places]
        _, chunk_of, self.chunk_sizes = np.unique(first.chunk_of(self._places[0]), False, True, True)
        self._chunk_pairs = [
            np.divmod(np.unique(chunk_of * len(member.chunk_sizes) + member.chunk_of(found)), len(member.chunk_sizes))
            for member, found in zip(members, self._places, strict=True)
        ]
        lengths = [member.lengths[found].astype(np.int64) for member, found in zip(members, self._places, strict=True)]
        counted = sizing_stream(self.streams)
        if by_frames:
            self._check_frames(keys[is_everywhere], lengths)
            self.lengths = compact(lengths[0])
        elif counted is None:
            self.lengths = compact(np.maximum.reduce(lengths))
        else:
            member_of_stream = [number for number, member in enumerate(members) for _ in member.streams]
            self.lengths = compact(lengths[member_of_stream[counted]])

    def _match(self, keys: np.ndarray, other: Deserializer, settings: Settings) -> np.ndarray:
        own = other.keys()
        found = _find(keys, own)
        missing = keys[found < 0]
        if len(missing) == len(keys):
            raise DataError(
                f"{self.path} and {other.path} have no sequence key in common: "
                f"their first keys are {quoted(keys[0])} and {quoted(own[0])}."
            )
        if len(missing):
            settings.warn(
                f"{len(missing)} of the {len(keys)} sequences of {self.path} are skipped because {other.path} "
                f"lacks their keys, of which the first is {quoted(missing[0])}."
            )
        return found

    def _check_frames(self, keys: np.ndarray, lengths: list[np.ndarray]) -> None:
        for member, own in zip(self.members, lengths, strict=True):
            for at in np.flatnonzero((own < lengths[0]) & (own > 1))[:1]:
                raise DataError(
                    f"The sequence {quoted(keys[at])} has {lengths[0][at]} frames in {self.path} "
                    f"but only {own[at]} in {member.path}."
                )

    def fetch(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> list[Column]:
        """The columns of all members."""
        columns: list[Column] = []
        for member, places in zip(self.members, self._places, strict=True):
            own = member.fetch(places[sequences], steps)
            if member.is_broadcast and not is_singles(layout := columns[0].layout):
                own = [Column(take_rows(column.rows, layout.sequence_of_row), layout) for column in own]
            columns += own
        return columns

    def keep(self, chunks: np.ndarray) -> None:
        """Keep each member's chunks that hold sequences of these."""
        for member, (ours, theirs) in zip(self.members, self._chunk_pairs, strict=True):
            member.keep(np.unique(theirs[np.isin(ours, chunks)]))


class FrameDeserializer(Deserializer):
    """Each frame of a deserializer as a sequence of its own."""

    def __init__(self, whole: Deserializer) -> None:
        self.members, self._first_frames = [whole], running_total(whole.lengths)
        self.path, self.streams = whole.path, whole.streams
        self.chunks_per_block, self.decodes = whole.chunks_per_block, whole.decodes
        self.lengths, self.chunk_sizes = ones(self._first_frames[-1]), whole.chunk_samples

    def fetch(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> list[Column]:
        """The frames with these numbers."""
        wholes = self._first_frames.searchsorted(sequences, "right") - 1
        try:
            return self.members[0].fetch(wholes, sequences - self._first_frames[wholes])
        except MissingFrames:
            cause = "frame mode needs each stream of a sequence to have all its frames, or a single one"
            raise DataError(f"{self.path}: {cause}.") from None


_FORMATS = {
    "CNTKTextFormatDeserializer": "cntk._readers.ctf:TextDeserializer",
    "CNTKBinaryFormatDeserializer": "cntk._readers.cbf:BinaryDeserializer",
    "HTKFeatureDeserializer": "cntk._readers.htk:FeatureDeserializer",
    "HTKMLFDeserializer": "cntk._readers.mlf:TextLabelDeserializer",
    "HTKMLFBinaryDeserializer": "cntk._readers.mlf:BinaryLabelDeserializer",
    "ImageDeserializer": "cntk._readers.images:MapDeserializer",
    "Base64ImageDeserializer": "cntk._readers.images:Base64Deserializer",
}
"""By name, so that only images load OpenCV."""


def open_deserializer(config: Mapping[str, Any], settings: Settings) -> Deserializer:
    """Open and index the files that one description names."""
    if config.get("type") not in _FORMATS:
        raise ValueError(f"There is no deserializer of type {config.get('type')!r}; the types are {sorted(_FORMATS)}.")
    return pkgutil.resolve_name(_FORMATS[config["type"]])(config, settings)


def open_packer(
    configs: Sequence[Mapping[str, Any]],
    settings: Settings,
    randomization: Randomization | None,
    limits: Limits,
    by_frames: bool,
) -> Packer:
    """The minibatches of these deserializers, joined by key if there are several."""
    settings.is_joined = len(configs) > 1
    settings.has_text_keys = any(config.get("type", "").startswith("HTK") for config in configs)
    members = [open_deserializer(config, settings) for config in configs]
    if members[0].is_broadcast:
        raise ValueError(f"The stream of {members[0].path} has broadcast=True, so it cannot be the first of a source.")
    data = CompositeDeserializer(members, settings, by_frames) if settings.is_joined else members[0]
    packer = FilePacker(FrameDeserializer(data) if by_frames else data, randomization, limits)
    return Prefetcher(packer) if data.decodes else packer

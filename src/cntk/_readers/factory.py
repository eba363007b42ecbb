"""Putting a packer together from the descriptions of deserializers and the options of a source."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from cntk._readers.composite import CompositeDeserializer, FrameDeserializer
from cntk._readers.deserializer import Deserializer, Settings
from cntk._readers.packer import FilePacker, Packer, Prefetcher
from cntk._readers.randomizer import Randomization
from cntk._readers.sampler import Limits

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

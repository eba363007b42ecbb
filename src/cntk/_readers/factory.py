"""Putting a feed together from the descriptions of deserializers and the options of a source."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from cntk._readers.composite import Frames, Joined
from cntk._readers.deserializer import Deserializer, Settings
from cntk._readers.feeds import Feed, FileFeed, Prefetcher
from cntk._readers.randomizer import Shuffling
from cntk._readers.timeline import Limits

_FORMATS = {
    "CNTKTextFormatDeserializer": ("ctf", "TextDeserializer"),
    "CNTKBinaryFormatDeserializer": ("cbf", "BinaryDeserializer"),
    "HTKFeatureDeserializer": ("htk", "FeatureDeserializer"),
    "HTKMLFDeserializer": ("mlf", "TextLabelDeserializer"),
    "HTKMLFBinaryDeserializer": ("mlf", "BinaryLabelDeserializer"),
    "ImageDeserializer": ("images", "MapDeserializer"),
    "Base64ImageDeserializer": ("images", "Base64Deserializer"),
}


def open_deserializer(config: Mapping[str, Any], settings: Settings) -> Deserializer:
    """Open and index the files that one description names."""
    if config.get("type") not in _FORMATS:
        raise ValueError(f"There is no deserializer of type {config.get('type')!r}; the types are {sorted(_FORMATS)}.")
    module, name = _FORMATS[config["type"]]
    return getattr(importlib.import_module(f"cntk._readers.{module}"), name)(config, settings)


def open_feed(
    configs: Sequence[Mapping[str, Any]],
    settings: Settings,
    shuffling: Shuffling | None,
    limits: Limits,
    by_frames: bool,
) -> Feed:
    """The minibatches of these deserializers, joined by key if there are several."""
    settings.is_joined = len(configs) > 1
    settings.has_text_keys = any(config.get("type", "").startswith("HTK") for config in configs)
    members = [open_deserializer(config, settings) for config in configs]
    if members[0].is_broadcast:
        raise ValueError(f"The stream of {members[0].path} has broadcast=True, so it cannot be the first of a source.")
    data = Joined(members, settings, by_frames) if settings.is_joined else members[0]
    feed = FileFeed(Frames(data) if by_frames else data, shuffling, limits)
    return Prefetcher(feed) if data.decodes else feed

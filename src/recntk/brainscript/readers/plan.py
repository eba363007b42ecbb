"""What a `reader` block asks for: its files, their order, and how minibatches are cut."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from cntk._readers.deserializer import CHUNK_BYTES
from cntk._readers.randomizer import Randomization
from cntk._readers.sampler import NEVER
from recntk.brainscript.config import Config, integer
from recntk.brainscript.log import warn
from recntk.brainscript.readers import descriptions, uci
from recntk.brainscript.readers.descriptions import Description

Purpose = Literal["train", "test", "write"]
"""Training shuffles unless it is told not to, a test only if the reader's own block says so, and writing never."""

_WINDOW_BYTES = 4 << 30
_HTK = ("HTKMLFReader", "HTKDeserializers")
_READERS = ("CNTKTextFormatReader", "CNTKBinaryReader", "ImageReader", "UCIFastReader", *_HTK)
_WITHOUT_EFFECT = (
    "verbosity traceLevel prefetch keepDataInMemory cacheIndex multiThreadedDeserialization numCPUThreads checkData "
    "useNumericSequenceKeys hashSequenceKeys localTimeline useMersenneTwisterRand pageFilePath readerType"
)
"""How the original logs, caches and shares out its work."""


@dataclass
class Plan:
    """A reader's settings."""

    files: list[Description]
    max_errors: int
    randomization: Randomization | None = None
    by_frames: bool = False
    is_truncated: bool = False
    truncation: int = 0
    """The frames of each lane in a minibatch. With 0, that is what the minibatch's size means."""
    lanes: list[int] = field(default_factory=lambda: [1])
    """`nbrUttsInEachRecurrentIter` for each epoch."""
    fills_lanes: bool = False
    """Whether sequences are whole, and a minibatch's size is that of each lane."""
    crosses_sweeps: bool = False
    drops_short: bool = False


def _files(block: Config, kind: str, wanted: set[str], purpose: Purpose) -> list[Description]:
    if not kind:
        return [one for own in block.blocks("deserializers") for one in descriptions.deserializer(own)]
    if kind == "UCIFastReader":
        return [uci.table(block, wanted)]
    if kind == "ImageReader":
        return [descriptions.flat_images(block)]
    if kind not in _HTK:
        return [descriptions.binary(block) if kind == "CNTKBinaryReader" else descriptions.text(block)]
    features, labels = [], []
    for name, own in descriptions.sections(block).items():
        if not descriptions.is_labels(own):
            if not own.has_own("scpFile"):
                raise block.error(name, f"{name} has neither an scpFile nor an mlfFile. Lattices are not supported.")
            features.append(descriptions.htk_features(name, own))
        elif purpose != "write" or name.lower() in wanted:
            labels.append(descriptions.htk_labels(name, own))
        else:
            own.accept(*own.names())
    return features + labels


def _randomization(block: Config, kind: str, files: list[Description], purpose: Purpose) -> Randomization | None:
    """The older readers take a window, in samples, as the value of `randomize`."""
    word, seed = block.string("randomize", "true").lower(), block.integer("randomizationSeed", 0)
    types = [one["type"] for one in files]
    in_chunks = kind == "CNTKBinaryReader" or "CNTKTextFormatDeserializer" in types
    if not kind and block.has_own("randomizationWindow"):
        in_chunks = False
    in_samples = block.flag("sampleBasedRandomizationWindow", not in_chunks)
    if word.isdecimal() and int(word) > 1:
        window, in_samples = int(word), True
    elif word == "none" or (word != "auto" and not block.flag("randomize", True)):
        window = 0
    elif not in_samples:
        window = max(_WINDOW_BYTES // block.integer("chunkSizeInBytes", CHUNK_BYTES, least=1), 1)
    else:
        window = 1 if types == ["ImageDeserializer"] else NEVER
    chosen = block.integer("randomizationWindow", window)
    if kind in _HTK and block.choice("readMethod", ["blockRandomize", "rollingWindow", "none"], "") == "none":
        return None
    is_allowed = purpose == "train" or (purpose == "test" and block.has_own("randomize"))
    return Randomization(chosen, in_samples, seed) if window and chosen and is_allowed else None


def plan_of(block: Config, wanted: set[str], purpose: Purpose) -> Plan:
    """Reads a reader's block. `wanted` has the names of the network's inputs in lower case."""
    for name in "readers", "rightSplice":
        if block.string(name, "0") != "0":
            raise block.error(name, f"{name} is not supported.")
    kind = "" if "deserializers" in block else block.choice("readerType", _READERS, _READERS[0])
    block.accept(*_WITHOUT_EFFECT.split())
    files = _files(block, kind, wanted, purpose)
    if not files:
        raise block.source.error(f"{block.name} describes no streams.")
    owners = [block] if kind else [block, *block.blocks("deserializers")]
    plan = Plan(files, max(own.integer("maxErrors", 0) for own in owners), _randomization(block, kind, files, purpose))
    plan.lanes = block.array("nbrUttsInEachRecurrentIter", integer, [1])
    if min(plan.lanes, default=0) < 1:
        raise block.error("nbrUttsInEachRecurrentIter", "There must be at least one lane.")
    by_frames, is_truncated = block.flag("frameMode", kind in _HTK), block.flag("truncated", False)
    needs_length = is_truncated and not kind and purpose != "write"
    plan.truncation = block.integer("truncationLength", None if needs_length else 0, least=needs_length)
    plan.crosses_sweeps = kind == "HTKMLFReader"
    is_full = block.choice("miniBatchMode", ["partial", "full"], "partial") == "full"
    if purpose == "write":
        return plan
    if is_truncated and kind and kind not in _HTK:
        warn(f"{kind} gives whole sequences. To truncate them, use deserializers and a truncationLength.")
    elif is_truncated and by_frames:
        raise block.error("truncated", "Truncated sequences need frameMode = false.")
    else:
        plan.is_truncated = is_truncated
    plan.by_frames = by_frames
    plan.fills_lanes = kind == "HTKMLFReader" and not by_frames and not is_truncated
    plan.drops_short = is_full and (kind == "UCIFastReader" or (kind == "HTKMLFReader" and by_frames))
    return plan

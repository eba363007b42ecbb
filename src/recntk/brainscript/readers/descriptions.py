"""The blocks that describe data files, as the dictionaries that our deserializers take."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cntk._base.text import text_lines
from cntk._readers.deserializer import CHUNK_BYTES
from recntk.brainscript.config import Config, integer, number

Description = dict[str, Any]


def sections(block: Config) -> dict[str, Config]:
    """The blocks within a block, by name."""
    return {name: block.block(name) for name in block.names() if block.is_block(name)}


def is_labels(section: Config) -> bool:
    """Whether a section of one of the older readers describes labels."""
    return any(map(section.has_own, ["labelDim", "labelMappingFile", "labelType", "mlfFile", "mlfFileList"]))


def _inputs(block: Config) -> dict[str, Config]:
    inputs = block.block("input")
    return {name: inputs.block(name) for name in inputs.names()}


def text(block: Config) -> Description:
    """A file in the text format."""
    inputs = {
        name: {
            "alias": own.string("alias", name),
            "dim": own.integer("dim", least=1),
            "format": own.choice("format", ["dense", "sparse"]),
            "definesMBSize": own.flag("definesMBSize", False),
        }
        for name, own in _inputs(block).items()
    }
    return {
        "type": "CNTKTextFormatDeserializer",
        "file": block.path("file"),
        "input": inputs,
        "skipSequenceIds": block.flag("skipSequenceIds", False),
        "chunkSizeInBytes": block.integer("chunkSizeInBytes", CHUNK_BYTES, least=1),
    }


def binary(block: Config) -> Description:
    """A file in the binary format, which states its own streams."""
    inputs = _inputs(block) if block.has_own("input") else {}
    for own in inputs.values():
        own.accept("dim", "format")
    renamed = {name: {"alias": own.string("alias", name)} for name, own in inputs.items()}
    return {"type": "CNTKBinaryFormatDeserializer", "file": block.path("file"), "input": renamed}


def _crop(block: Config) -> Description:
    def pair(name: str, default: float) -> str:
        values = block.array(name, number, [default]) or [default]
        return f"{values[0]}:{values[:2][-1]}"

    kind = block.choice("cropType", ["Center", "RandomSide", "RandomArea", "Random"], "Center")
    return {
        "cropType": "RandomSide" if kind == "Random" else kind,
        "cropSize": pair("cropSize", 0),
        "sideRatio": pair("cropRatio" if kind == "Random" else "sideRatio", 0),  # Both are the names of 2016.
        "areaRatio": pair("areaRatio", 0),
        "aspectRatio": pair("aspectRatio", 1),
        "jitterType": block.choice("jitterType", ["None", "UniRatio"], "None"),
        "hflip": block.flag("hflip", kind != "Center"),
    }


def _scale(block: Config) -> Description:
    return {
        **{name: block.integer(name, least=1) for name in ("width", "height", "channels")},
        "interpolations": block.choice("interpolations", ["nearest", "linear", "cubic", "lanczos"], "linear"),
        "scaleMode": block.choice("scaleMode", ["fill", "crop", "pad"], "fill"),
        "padValue": block.integer("padValue", -1),
    }


_TRANSFORMS: dict[str, Callable[[Config], Description]] = {
    "Crop": _crop,
    "Scale": _scale,
    "Color": lambda block: {
        name: block.number(name, 0) for name in ("brightnessRadius", "contrastRadius", "saturationRadius")
    },
    "Intensity": lambda block: {
        "intensityFile": block.path("intensityFile", ""),
        "intensityStdDev": block.number("intensityStdDev", 0),
    },
    "Mean": lambda block: {"meanFile": block.path("meanFile", "")},
    "Transpose": lambda block: {},
}
"""In the order in which the older image reader applies them."""


def _image_file(block: Config, kind: str, inputs: dict[str, Description]) -> Description:
    if sorted(map(list, inputs.values())) != [["labelDim"], ["transforms"]]:
        raise block.source.error("Images need two streams: one for the pixels, and one with a labelDim.")
    if block.flag("multiViewCrop", False):
        raise block.error("multiViewCrop", "Ten views of each image are not supported.")
    return {"type": kind, "file": block.path("file"), "grayscale": block.flag("grayscale", False), "input": inputs}


def _images(block: Config, kind: str) -> Description:
    inputs: dict[str, Description] = {}
    for name, own in _inputs(block).items():
        if own.has_own("transforms"):
            steps = [(step.choice("type", [*_TRANSFORMS, "Cast"]), step) for step in own.blocks("transforms")]
            listed = [{"type": type_, **_TRANSFORMS[type_](step)} for type_, step in steps if type_ != "Cast"]
            inputs[name] = {"transforms": listed}
        else:
            inputs[name] = {"labelDim": own.integer("labelDim", least=1)}
    return _image_file(block, kind, inputs)


def flat_images(block: Config) -> Description:
    """The older image reader, whose section for the pixels has the options of all transforms."""
    inputs: dict[str, Description] = {}
    for name, own in sections(block).items():
        if own.has_own("width"):
            is_planar = own.choice("mbFormat", ["nchw", "cudnn", "nhwc", "legacy"], "nchw") in ("nchw", "cudnn")
            kinds = [kind for kind in _TRANSFORMS if kind != "Transpose" or is_planar]
            inputs[name] = {"transforms": [{"type": kind, **_TRANSFORMS[kind](own)} for kind in kinds]}
        elif own.has_own("labelDim"):
            inputs[name] = {"labelDim": own.integer("labelDim", least=1)}
    return _image_file(block, "ImageDeserializer", inputs)


def htk_features(name: str, own: Config) -> Description:
    """One stream of HTK features."""
    window = own.array("contextWindow", integer, [1])
    if len(window) not in (1, 2) or min(window) < 0 or (len(window) == 1 and not window[0] % 2):
        raise own.error("contextWindow", "contextWindow is an odd number of frames, or those to the left:right.")
    if own.string("prefixPathInSCP", ""):
        raise own.error("prefixPathInSCP", "prefixPathInSCP is not supported. Begin the paths with ... instead.")
    own.accept("type")
    stream = {
        "scpFile": own.path("scpFile"),
        "dim": own.integer("dim", least=1),
        "contextWindow": window if len(window) == 2 else [window[0] // 2] * 2,
        "expandToUtterance": own.flag("expandToUtterance", False),
        "maxSequenceLength": own.number("maxSequenceLength", own.number("maxUtteranceLength", math.inf)),
        "definesMBSize": own.flag("definesMBSize", False),
    }
    return {"type": "HTKFeatureDeserializer", "input": {name: stream}}


def htk_labels(name: str, own: Config, kind: str = "HTKMLFDeserializer") -> Description:
    """One stream of HTK labels."""
    if "labelToTargetMappingFile" in own:
        raise own.error("labelToTargetMappingFile", "Labels that stand for vectors are not supported.")
    own.choice("labelType", ["category"], "category")
    own.accept("type", "dim")
    is_listed = "mlfFileList" in own and not own.has_own("mlfFile")
    stream = {
        "dim": own.integer("labelDim" if "labelDim" in own else "dim", least=1),
        "mlfFileList": [path for _, path in text_lines(own.path("mlfFileList"))]
        if is_listed
        else [own.path("mlfFile")],
        "labelMappingFile": own.path("labelMappingFile", ""),
        "phoneBoundaries": own.flag("phoneBoundaries", False),
        "definesMBSize": own.flag("definesMBSize", False),
    }
    return {"type": kind, "input": {name: stream}}


def deserializer(block: Config) -> list[Description]:
    """An element of `deserializers`. Each stream of HTK data is a deserializer of its own here."""
    images, labels = (
        ["ImageDeserializer", "Base64ImageDeserializer"],
        ["HTKMLFDeserializer", "HTKMLFBinaryDeserializer"],
    )
    files = {"CNTKTextFormatDeserializer": text, "CNTKBinaryFormatDeserializer": binary}
    kind = block.choice("type", [*files, *images, "HTKFeatureDeserializer", *labels])
    block.accept("module", "verbosity", "traceLevel", "keepDataInMemory", "cacheIndex")
    if kind in files:
        return [files[kind](block)]
    if kind in images:
        return [_images(block, kind)]
    streams = _inputs(block).items()
    return [htk_labels(name, own, kind) if kind in labels else htk_features(name, own) for name, own in streams]

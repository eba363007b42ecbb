"""A network from whichever builder a block of the configuration sees, or from a model's file."""

from __future__ import annotations

import os

import numpy as np

from cntk._base.shapes import DType
from recntk.brainscript.config import Config
from recntk.brainscript.networks import files, simple
from recntk.brainscript.networks.ndl import evaluator as ndl
from recntk.brainscript.networks.network import Network
from recntk.brainscript.networks.nodes import Blueprint
from recntk.brainscript.networks.script.builtins import evaluate
from recntk.brainscript.networks.signatures import described
from recntk.brainscript.source import Text

SCRIPTED = ("BrainScriptNetworkBuilder", "ExperimentalNetworkBuilder")


def precision_of(config: Config) -> DType:
    """The element type that a block asks for."""
    return np.float64 if config.choice("precision", ("float", "double"), "float") == "double" else np.float32


def _scripted(config: Config, text: Text, dtype: DType) -> Blueprint:
    if text.string.startswith(("{", "[")):
        text = Text.join([text[:0], "new ComputationNetwork ", text])
    precision = "double" if dtype is np.float64 else "float"
    settings = {"deviceId": -1, "traceLevel": config.integer("traceLevel", 0), "precision": precision}
    value = evaluate(text, config.folders, dtype, settings)
    if not isinstance(value, Blueprint):
        raise text.error(f"This must give a network, and gives {described(value)}.")
    return value


def build(config: Config, dtype: DType | None = None) -> Network | None:
    """The network of the builder that a block sees, if there is one. By default the block's `precision` holds."""
    dtype = dtype or precision_of(config)
    if "SimpleNetworkBuilder" in config:
        return Network(simple.build(config.block("SimpleNetworkBuilder")), dtype)
    if "NDLNetworkBuilder" in config:
        return Network(ndl.build(config.block("NDLNetworkBuilder")), dtype)
    text = next(filter(None, map(config.find, SCRIPTED)), None)
    return Network(_scripted(config, text, dtype), dtype) if text else None


def load(path: str | os.PathLike[str], dtype: DType | None = None) -> Network:
    """The network in a model's file, by default with the file's element type."""
    blueprint, own = files.read(path)
    return Network(blueprint, dtype or own)

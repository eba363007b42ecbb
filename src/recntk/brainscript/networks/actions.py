"""The actions that need no data: edit, dumpNode and plot. Each returns a line for the log."""

from __future__ import annotations

import os
import re
import warnings

from cntk._base.atomic import atomic_write
from cntk._base.shapes import DType
from cntk._formats.dot import rendered
from recntk.brainscript.config import Config
from recntk.brainscript.networks import listings
from recntk.brainscript.networks.builders import SCRIPTED, build, load, precision_of
from recntk.brainscript.networks.ndl import mel

_ALL = "__AllNodes__"


def edit(config: Config, dtype: DType | None = None) -> str:
    """Save the network of a BrainScript builder, or else run a script of MEL."""
    if not any(name in config for name in SCRIPTED) or config.has_own("editPath"):
        mel.run(config, dtype or precision_of(config))
        return f"Carried out the edits in '{config.string('editPath')}'."
    path = config.path("outputModelPath")
    if config.flag("makeMode", True) and os.path.exists(path):
        return f"'{path}' exists, skipping. Specify makeMode=false to force executing the action."
    network = build(config, dtype)
    assert network is not None
    network.save(path)
    return f"Model with {len(network.blueprint.nodes)} nodes saved as '{path}'."


def dump_nodes(config: Config) -> str:
    """Write some or all nodes of a model as text."""
    path, name = config.path("modelPath"), config.string("nodeName", _ALL)
    target, pattern = config.path("outputFile", f"{path}.{name}.txt"), config.string("nodeNameRegex", "")
    wanted = config.flag("printValues", True), config.flag("printMetadata", True)
    if not any(wanted):
        raise config.error("printValues", "Without printValues and printMetadata there is nothing to write.")
    known = load(path).blueprint.nodes
    try:
        nodes = [node for node in known.values() if re.fullmatch(pattern or ".*", node.name)]
    except re.error as error:
        raise config.error("nodeNameRegex", f"This is no regular expression: {error}.") from None
    if not pattern and name.lower() in known:
        nodes = [known[name.lower()]]
    elif not pattern and name != _ALL:
        warnings.warn(f"{path} has no node {name!r}, so all nodes are written.", stacklevel=1)
    listings.write_dump(nodes, target, *wanted)
    return f"Wrote {len(nodes)} nodes to '{target}'."


def plot(config: Config) -> str:
    """Draw a model. Graphviz makes any `outputFile`, in the format of its suffix: `renderCmd` is never run."""
    path = config.path("modelPath")
    target, image = config.path("outputDotFile", "") or f"{path}.dot", config.path("outputFile", "")
    config.accept("renderCmd")
    listings.write_drawing(load(path).blueprint, target)
    if image:
        with open(target, "rb") as drawing, atomic_write(image) as file:
            file.write(rendered(drawing.read(), image))
    return f"Created network description in dot format: {target}"

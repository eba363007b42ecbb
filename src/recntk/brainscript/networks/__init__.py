"""The networks of the `cntk` command.

A builder (`script` for BrainScript, `ndl`, `simple`) makes a blueprint of `nodes` from `operations`. `inference`
completes it, and a `Network` makes the ordinary graph of it by the rules that read v1 files, and saves it as one.
"""

from recntk.brainscript.networks.actions import dump_nodes, edit, plot
from recntk.brainscript.networks.builders import build, load, precision_of
from recntk.brainscript.networks.network import Network
from recntk.brainscript.networks.parameters import reset_seeds

__all__ = ["Network", "build", "dump_nodes", "edit", "load", "plot", "precision_of", "reset_seeds"]

"""Networks from a few lines of script."""

import numpy as np

import cntk as C
from recntk.brainscript import networks
from recntk.brainscript.config import Config
from recntk.brainscript.source import Text


def config(text):
    return Config(Text.of(text, "test.cntk"))


def built(text):
    networks.reset_seeds()
    return networks.build(config(text))


def script(members):
    return built(f"BrainScriptNetworkBuilder = {{{members}\n}}")


def ndl(statements):
    return built(f"NDLNetworkBuilder = [ run = net ; net = [{statements}\n] ]")


def computed(network, name, **sequences):
    """A node's values for one sequence, as a flat array."""
    function = C.combine([network[name]])
    data = {x: [np.float32(sequences[x.name]).reshape(-1, *x.shape)] for x in function.arguments}
    return np.ravel(function.eval(data))

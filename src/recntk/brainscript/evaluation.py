"""The actions `test` and `cv`, and validation between epochs."""

from __future__ import annotations

import math
import os
import re
import time

from cntk._readers.sampler import Partition
from cntk._workers.group import Group
from recntk.brainscript import networks
from recntk.brainscript.config import Config, integer, sizes
from recntk.brainscript.figures import Criteria, Figure, Pace, Tally, gains, listed
from recntk.brainscript.log import log, warn, warn_of_unread
from recntk.brainscript.networks import Network
from recntk.brainscript.networks.builders import precision_of
from recntk.brainscript.readers.epochs import Reader

_WITH_PERPLEXITY = ("CrossEntropyWithSoftmax", "CrossEntropy")
_LARGEST_POWER = 709
_PIECE = 512, 32
"""The samples, and the least sequences, that are computed at once. The default minibatch of a test is huge."""


def network_of(config: Config) -> Network:
    """The network of an action that does not train: a builder's if one is in sight, else that at `modelPath`."""
    if (network := networks.build(config)) is None:
        return networks.load(config.path("modelPath"), precision_of(config))
    script = config.find("BrainScriptNetworkBuilder")
    if os.path.isfile(path := config.path("modelPath", "")) and not (
        script and re.search("Load|include", script.string)
    ):
        warn(f"{config.name} sees a network builder, so it uses a new, untrained network and not the model {path}.")
    return network


def nodes_named(config: Config, setting: str, network: Network) -> list[str]:
    """The nodes that a setting lists."""
    return config.array(setting, lambda name: network.name(name.string), [])


def measure(
    network: Network, criteria: Criteria, reader: Reader, group: Group, size: int, samples: int = 0, pace: Pace = Pace()
) -> list[Figure]:
    """Adds up the criteria over a sweep, or over so many samples, and logs them."""
    tally, done, shown = Tally(criteria), 0, 0
    before = tally.read()
    for done, minibatch in enumerate(reader.epoch(0, samples, size, Partition(group.count, group.rank)), 1):
        for piece in minibatch.pieces(*_PIECE) if criteria.are_separable else [minibatch]:
            tally.add(criteria.run(piece).values, piece)
        if pace.is_due(done):
            log(f"Minibatch[{shown + 1}-{done}]: {listed(gains(tally.read(), before))}")
            before, shown = tally.read(), done
    if pace != Pace() and shown < done:
        log(f"Minibatch[{shown + 1}-{done}]: {listed(gains(tally.read(), before))}")
    figures, parts = tally.read(group), []
    for figure in figures:
        parts.append(str(figure))
        if network.op(figure.name) in _WITH_PERPLEXITY:
            parts.append(f"perplexity = {math.inf if figure.mean > _LARGEST_POWER else math.exp(figure.mean):.8f}")
    log(f"Final Results: Minibatch[1-{done}]: {'; '.join(parts)}")
    return figures


def _test(config: Config, network: Network, group: Group) -> list[Figure]:
    if not (names := nodes_named(config, "evalNodeNames", network) or network.evaluations + network.criteria):
        raise config.error("evalNodeNames", "The network has no criterion or metric, and evalNodeNames names none.")
    if not network.is_recurrent:
        network.as_frames()
    criteria = Criteria(network, names)
    reader = Reader(config.block("reader"), criteria.inputs, "test")
    pace = Pace(config.integer("numMBsToShowResult", 100), config.integer("firstMBsToShowResult", 0))
    size, samples = sizes(config, "minibatchSize", 40960)[0], config.integer("epochSize", 0)
    config.accept("maxSamplesInRAM", "numSubminibatches", "distributedMBReading")
    warn_of_unread(config)
    return measure(network, criteria, reader, group, size, samples, pace if config.integer("traceLevel", 0) else Pace())


def test(config: Config, group: Group) -> None:
    """The action `test`, or `eval`."""
    _test(config, network_of(config), group)


def cross_validate(config: Config, group: Group) -> None:
    """The action `cv`: tests the models of some epochs, and names the best for each figure."""
    final, interval = config.path("modelPath"), config.array("crossValidationInterval", integer)
    if len(interval) != 3 or interval[1] < 1:
        raise config.error("crossValidationInterval", "The interval must be first:step:last, with a step above 0.")
    pause = config.integer("sleepTimeBetweenRuns", 0)
    results: dict[str, list[Figure]] = {}
    for epoch in range(interval[0], interval[2] + 1, interval[1]):
        if not os.path.exists(path := f"{final}.{epoch}"):
            log(f"Model {path} does not exist.", stamp=False)
            path = final
        if path not in results and os.path.exists(path):
            time.sleep(pause * bool(results))
            log(f"Model {path} --> ", stamp=False)
            results[path] = _test(config, networks.load(path, precision_of(config)), group)
    if not results:
        raise config.error("modelPath", f"There is no model {final}, of any epoch in the interval.")
    log("Best models:\n------------", stamp=False)
    for at, figures in enumerate(zip(*results.values(), strict=True)):
        figure, path = min(zip(figures, results, strict=True), key=lambda pair: pair[0].mean)
        log(f"Based on Err[{at}]: Best model = {path} with min err {figure.mean:.8g}", stamp=False)

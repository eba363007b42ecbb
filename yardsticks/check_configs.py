"""Builds the networks of all `.cntk` files in CNTK's repository, and says why the others do not build.

    python yardsticks/check_configs.py CNTK_GIT_DIR [PART_OF_A_PATH...]

Each file's commands are taken in order, without their data. A network counts if its shapes and first values are
worked out and its graph is made. Where a later command loads or edits it, it is saved untrained. What Microsoft's test
scripts and recipes pass on the command line gets the values below.
"""

import collections
import contextlib
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from recntk.brainscript import networks
from recntk.brainscript.config import Config

COMMIT = "bc708633c845c4734b4587bb1941cde06b6da903"
WANTED = re.compile(
    r"\.(cntk|bs|ndl|mel|config|cmf|dnn|model)$|(?i:macro)|(\dto\d+|/dnn\w*|embeddingmatrix)\.txt|GlobalStats/"
)
BUILDER = re.compile(r"(?im)^[^#\n]*NetworkBuilder")
DEFAULTS = [f"{name}Dir=." for name in ("Root", "Config", "Data", "Ndl", "Mel", "Lib", "Scp", "Mlf")]
DEFAULTS += [f"{name}Dir=out" for name in ("Run", "Out", "Output", "Exp", "Model")]
OVERRIDES = ["DeviceId=-1", "DeviceNumber=-1", "makeMode=false", "batchNormalizationEngine=cntk"]
BY_PLACE = {
    "NonSpatial": "ConfigDir=.",
    "SequenceClassification": "currentDirectory=../Data",
    "Speech/DNN/": "globalMeanPath=$Stats$/mean.363 globalInvStdPath=$Stats$/var.363 globalPriorPath=$Stats$/prior.132"
    " Stats=../../Data/GlobalStats",
    "AMI/": "NdlDir=. action=TrainDNN ndlfile=dnn_3layer.ndl featDim=1320",
    "CNTK2_dnn": "command=TrainModel TrainModel=[NDLNetworkBuilder=[networkDescription=dnn_3layer.ndl]]",
    "CNTK2_lstmp_ndl": "command=TrainModel TrainModel=[NDLNetworkBuilder=[networkDescription=lstmp-3layer.ndl]]",
    "smbr": "command=EditModel:TrainModel",
}
"""Further arguments, for the files whose paths hold these words."""


def extract(repository, root):
    """Writes the repository's scripts and small models under root, and returns the paths of its `.cntk` files."""

    def git(*arguments):
        return subprocess.run(["git", "--git-dir", repository, *arguments], capture_output=True)

    listed = git("ls-tree", "-r", "--full-tree", "-z", "--name-only", COMMIT).stdout.decode().split("\0")
    for path in filter(WANTED.search, listed):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(git("cat-file", "blob", f"{COMMIT}:{path}").stdout)
    return [root / path for path in listed if path.endswith(".cntk")]


def save_untrained(network, block):
    for name in network.statistics():
        network.set_statistic(name, np.ones(network[name].shape))
    path = block.path("modelPath", "")
    for name in {path, *re.findall(re.escape(path) + r"\.\d+", block.path("decodeModelPath", ""))} - {""}:
        network.save(name)


def build_all(path, *given):
    """Builds each network of a configuration, and returns how many there were."""
    own = [word for place, words in BY_PLACE.items() if place in path.as_posix() for word in words.split()]
    config = Config.from_arguments([*DEFAULTS, *given, f"configFile={path.name}", *OVERRIDES, *own])
    blocks = [
        config.block(name) for name in config.array("command", str, []) or filter(config.is_block, config.names())
    ]
    count = 0
    for index, block in enumerate(blocks):
        if block.string("action", "").lower() == "edit":
            networks.edit(block)
            count += 1
        elif Path(start := block.path("modelPath", "") + ".0").exists():
            save_untrained(networks.load(start), block)
        elif network := networks.build(block):
            for name in network.criteria + network.evaluations + network.outputs:
                network[name]
            if any(re.search(r"(?i)Network\.Load|editPath", later.source.string) for later in blocks[index + 1 :]):
                save_untrained(network, block)
            count += 1
    return count


def with_variables(path):
    """The same, where each variable that the file leaves to its caller is 120, which serves as a size and as a name."""
    given = []
    while True:
        try:
            return build_all(path, *given)
        except ValueError as error:
            if not (missing := re.search(r"No variable is called (\w+)", str(error))):
                raise
            given.append(f"{missing[1]}=120")


def main(repository, *parts):
    warnings.simplefilter("ignore")
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for path in extract(repository, Path(folder)):
            name = path.relative_to(folder).as_posix()
            if parts and not any(part in name for part in parts):
                continue
            try:
                with contextlib.chdir(path.parent):
                    outcomes[
                        "built" if BUILDER.search(path.read_text("latin-1")) and with_variables(path) else "none"
                    ] += 1
            except (ValueError, OSError) as error:
                outcomes["failed"] += 1
                print(f"{name}: {str(error).splitlines()[0].replace(folder, '')[:240]}", flush=True)
    print(f"{outcomes['none']} more files describe no network: they test readers, hold labels, or only use a model")
    print(f"{outcomes['built']} of {outcomes['built'] + outcomes['failed']} configurations build their networks")


if __name__ == "__main__":
    main(*sys.argv[1:])

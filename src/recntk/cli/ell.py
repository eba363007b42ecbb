"""Reading the long options of ELL's retargetTrainer as those of `recntk retarget`."""

from __future__ import annotations

import zlib
from collections import deque

import typer

from recntk.cli.console import note

_RENAMED = {
    "--outputModelFilename": "--output",
    "--targetPortElements": "--node",
    "--removeLastLayers": "--remove-layers",
    "--lossFunction": "--loss",
    "--desiredPrecision": "--precision",
    "--maxEpochs": "--max-epochs",
    "--randomSeedString": "--seed",
}
_FILES = ("--inputModelFilename", "--inputDataFilename")
_SWITCHES = ("--print", "--verbose", "--multiClass", "--normalize", "--permute", "--blas")
_NEEDLESS = {
    "--refineIterations": "layers are opened where needed",
    "--normalize": "features are always standardised",
    "--permute": "each step uses all images",
    "--blas": "BLAS is always used",
}
_TRUTH = {"true": True, "false": False}


def translated(arguments: list[str]) -> list[str]:
    """The same command line with our own options. As in ELL, a switch may be followed by true or false."""
    waiting, ours, theirs = deque(arguments), [], {}
    while waiting:
        word = waiting.popleft()
        option, marked, value = word.partition("=")
        if word == "--":
            ours += [word, *waiting]
            break
        if option in _SWITCHES:
            if not marked:
                value = waiting.popleft() if waiting and waiting[0].lower() in _TRUTH else "true"
            if value.lower() not in _TRUTH:
                raise typer.BadParameter(f"expected true or false, got {value!r}", param_hint=option)
        elif option not in (*_RENAMED, *_FILES, *_NEEDLESS):
            ours.append(word)
            continue
        elif not marked:
            if not waiting:
                raise typer.BadParameter("it needs a value", param_hint=option)
            value = waiting.popleft()
        theirs[option] = value

    for option in sorted(theirs.keys() & _NEEDLESS.keys()):
        note(f"{option} has no effect, because {_NEEDLESS[option]}")
    if "--randomSeedString" in theirs:
        theirs["--randomSeedString"] = str(zlib.crc32(theirs["--randomSeedString"].encode(errors="replace")))
    if theirs.get("--removeLastLayers") == "0":
        del theirs["--removeLastLayers"]
    # Ours come later, and so win. The data tell how many classes there are, so --multiClass only brings ELL's loss.
    first = ["--loss=log"] * ("--multiClass" in theirs)
    first += [f"{_RENAMED[option]}={value}" for option, value in theirs.items() if option in _RENAMED]
    switches = {"--print": "--list", "--verbose": "--verbose"}
    first += [own for option, own in switches.items() if _TRUTH.get(theirs.get(option, "").lower())]
    model, data = ([theirs[option]] if option in theirs else [] for option in _FILES)
    return [*first, *model, *ours, *data]

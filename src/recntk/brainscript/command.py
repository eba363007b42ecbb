"""The entry point of the `cntk` command."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from recntk.pipes import print_any_text

USAGE = """Usage: cntk configFile=FILE.cntk[+MORE.cntk] [name=value]...

Runs the commands of a CNTK configuration. Later arguments override earlier ones:
  cntk configFile=lr.cntk command=Train:Test Train=[SGD=[maxEpochs=3]] makeMode=false"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line such as `configFile=a.cntk maxEpochs=3`, and gives the exit status."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    if not words or words[0].startswith("-"):
        is_asked = words[:1] in (["-h"], ["--help"])
        print(USAGE, file=sys.stdout if is_asked else sys.stderr)
        return int(not is_asked)
    print_any_text()
    # Importing leaves next to no garbage, and looking for it, now and at the exit, is a tenth of a small run.
    gc.disable()
    try:
        from recntk.brainscript.actions import run
    finally:
        if arguments is None:
            gc.freeze()
        gc.enable()
    return run(words)

#!/usr/bin/env python3
"""Compare the importable `cntk` with CNTK 2.7's public names and parameter lists.

    python api_surface.py [-v]             count, and with -v name, what is missing or differs
    ./cntk27 api_surface.py --write        list the release's own in api_baseline.tsv

A callable matches when it takes the release's parameters, by the same names and in the same order;
more may follow. A match says nothing of behaviour: upstream_tests.py does. Runs on Python 3.6 and later.
"""

import enum
import importlib
import inspect
import sys
from pathlib import Path

BASELINE = Path(__file__).with_name("api_baseline.tsv")
MODULES = ["cntk"] + [
    "cntk." + name
    for name in """axis core debugging debugging.debug debugging.profiler default_options device eval initializer
    io io.transforms layers layers.blocks layers.higher_order_layers layers.layers layers.models
    layers.models.attention layers.sequence layers.typing learners logging logging.graph logging.progress_print
    losses metrics misc ops ops.functions ops.sequence random train train.distributed train.trainer
    train.training_session variables""".split()  # noqa: SIM905
]


def parameters(value):
    """Names of the named parameters, or None where there is no signature to read."""
    if isinstance(value, enum.EnumMeta):  # its signature is Python's own, and changes with the version
        return None
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [p.name for p in listed if p.kind == p.POSITIONAL_OR_KEYWORD and p.name != "self"]


def is_public(module, value):
    """Whether the release offers `value` from `module`, rather than merely importing it there."""
    origin = str(getattr(value, "__module__", "cntk"))
    if inspect.ismodule(value) or not origin.startswith("cntk") or origin.startswith(("cntk.internal", "cntk.cntk_py")):
        return False
    return module == "cntk" or origin.startswith(module) or not callable(value)


def surface():
    classes = set()
    for module in MODULES:
        for name, value in sorted(vars(importlib.import_module(module)).items()):
            if name.startswith("_") or not is_public(module, value) or not (callable(value) or name.isupper()):
                continue
            yield module, name, parameters(value)
            if inspect.isclass(value) and value not in classes:
                classes.add(value)
                bases = [base for base in value.__mro__ if base.__module__.startswith("cntk.")]
                members = {m for base in bases if base.__module__ != "cntk.cntk_py" for m in vars(base)}
                for member in sorted(m for m in members if not m.startswith("_")):
                    yield module, name + "." + member, parameters(getattr(value, member))


def fault(module, name, wanted):
    try:
        value = importlib.import_module(module)
        for part in name.split("."):
            value = getattr(value, part)
    except (ImportError, AttributeError):
        return "missing"
    found = parameters(value) or []
    return None if found[: len(wanted)] == wanted else "takes {}, not {}".format(found, wanted)


def main():
    if "--write" in sys.argv:
        BASELINE.write_text("".join("{}\t{}\t{}\n".format(m, n, " ".join(p or ["-"])) for m, n, p in surface()))
        return 0
    rows = [line.split("\t") for line in BASELINE.read_text().splitlines()]
    faults = [(m, n, fault(m, n, p.replace("-", "").split())) for m, n, p in rows]
    faults = [row for row in faults if row[2]]
    for row in faults if "-v" in sys.argv else ():
        print("{}.{}: {}".format(*row))
    print("{} of {} public names match".format(len(rows) - len(faults), len(rows)))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())

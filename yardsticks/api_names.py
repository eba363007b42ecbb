#!/usr/bin/env python3
"""Compare the importable `cntk` with every name that CNTK 2.7 has, documented or not.

    python api_names.py [-v]           count, and with -v list, what is absent
    ./cntk27 api_names.py --write      list the release's own in api_names.tsv

It covers each module's attributes, what its star import gives, and the members of its Python classes. Only presence
is checked: api_surface.py compares parameters, and upstream_tests.py behaviour. Runs on Python 3.6 and later.
"""

import collections
import importlib
import inspect
import re
import sys
import warnings
from pathlib import Path

import pytest  # noqa: F401  The test helpers have their fixtures only where it is loaded.

BASELINE = Path(__file__).with_name("api_names.tsv")
NOT_API = re.compile(
    r"\.(contrib|libs|conftest|cntk_py_init)\b|_tests?$|\.internal\.tests|(?<!^cntk)(?<!\.ops)\.tests$"
)
NATIVE = "cntk.cntk_py"


def star_import(module):
    names = {}
    exec("from {} import *".format(module), names)
    return names


def release_rows():
    """Rows of a kind, a module or class, and its names. All are listed before any test helper adds itself to one."""
    import cntk

    site = Path(cntk.__file__).parents[1]
    found = {".".join(file.relative_to(site).with_suffix("").parts) for file in site.glob("cntk/**/*.py")}
    found = {path.replace(".__init__", "") for path in found}
    for path in sorted((path for path in found if not NOT_API.search(path)), key=lambda path: (".tests" in path, path)):
        members, starred = dict(vars(importlib.import_module(path))), star_import(path)
        names = [name for name in members if not re.search(r"^__|^_swig|_swigregister$", name)]
        if path == NATIVE:
            yield "native", path, names
            continue
        yield "public", path, [name for name in names if name in starred]
        yield "private", path, [name for name in names if name not in starred]
        for name in names:
            if inspect.isclass(members[name]) and members[name].__module__ == path and not name.startswith("_"):
                bases = [base for base in members[name].__mro__ if base.__module__.startswith("cntk")]
                own = {each for base in bases for each in vars(base) if "__" not in each and each != "_s"}
                yield "members", path + ":" + name, own


def absent(kind, path, names):
    module, _, title = path.partition(":")
    try:
        holder = importlib.import_module(module)
        holder = getattr(holder, title) if title else holder
    except (ImportError, AttributeError):
        return names
    starred = star_import(module) if kind == "public" else names
    return [name for name in names if not (hasattr(holder, name) and name in starred)]


def main():
    warnings.simplefilter("ignore")
    if "--write" in sys.argv:
        rows = [
            "{}\t{}\t{}\n".format(kind, path, " ".join(sorted(names))) for kind, path, names in release_rows() if names
        ]
        BASELINE.write_text("".join(rows))
        return
    present, total = collections.Counter(), collections.Counter()
    for kind, path, listed in (line.split("\t") for line in BASELINE.read_text().splitlines()):
        names = listed.split()
        missing = absent(kind, path, names)
        present[kind] += len(names) - len(missing)
        total[kind] += len(names)
        if missing and "-v" in sys.argv:
            print("{} {}: {}".format(kind, path, " ".join(missing)))
    print(", ".join("{} {}/{}".format(kind, present[kind], total[kind]) for kind in sorted(total)))
    print("{} of {} names are present".format(sum(present.values()), sum(total.values())))


if __name__ == "__main__":
    main()

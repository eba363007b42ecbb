#!/usr/bin/env python3
"""Run CNTK 2.7's own test suite against the `cntk` that this Python imports.

    python upstream_tests.py                     every file
    python upstream_tests.py ops/ io/ -v         files whose path starts so; -v names what falls short
    python upstream_tests.py --pytest ops/tests/linear_test.py -k times -x     plain pytest, to debug
    ./cntk27 upstream_tests.py --write-baseline  count what the release itself passes

The tests come from the installed release and are adapted in a temporary folder: only their imports
and their use of NumPy features since removed are changed. The yardstick is upstream_baseline.tsv, the
cases of each test function that the release passes on a CPU. Runs on Python 3.6 and later.
"""

import argparse
import collections
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
BASELINE = HERE / "upstream_baseline.tsv"
# Bundled applications, and tests of the SWIG binding's private helpers.
LEFT_OUT = ("contrib/", "internal/tests/swig_helper_tests.py")

CONFTEST = """
import os
import numpy as np
import pytest

for old, new in dict(float=float, int=int, product=np.prod, alltrue=np.all).items():
    np.__dict__.setdefault(old, new)
np.lib.__dict__.setdefault("pad", np.pad)

import cntk
import cntk.debugging

cntk.debugging.set_checked_mode(True)

def pytest_generate_tests(metafunc):
    if "device_id" in metafunc.fixturenames:
        metafunc.parametrize("device_id", [-1])

@pytest.fixture(autouse=True)
def reset_random_seed():
    cntk.cntk_py.reset_random_seed(0)

def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        with open(os.environ.get("UPSTREAM_PASSED", os.devnull), "a") as passed:
            passed.write(report.nodeid.split("[")[0].split("::", 1)[1] + "\\n")
"""

OLD_NUMPY = '''
"""NumPy before 1.24 made object arrays of ragged lists."""
import numpy as np

def _ragged(convert):
    def tolerant(data, *args, **kwargs):
        try:
            return convert(data, *args, **kwargs)
        except ValueError:
            if args or kwargs.get("dtype") is not None:
                raise
            rows = np.empty(len(data), dtype=object)
            for index, row in enumerate(data):
                rows[index] = row
            return rows
    return tolerant

array, asarray = _ragged(np.array), _ragged(np.asarray)

def clip(x, low, high):
    """Where the bounds cross, the lower one used to be tried first."""
    return np.where(x < low, low, np.where(x > high, high, x))

def assert_array_almost_equal(actual, desired, *args, **kwargs):
    """A list that mixes numbers with arrays of one element used to count as one of numbers."""
    if isinstance(desired, list) and len({np.ndim(item) for item in desired}) > 1:
        desired = [np.asarray(item).item() for item in desired]
    np.testing.assert_array_almost_equal(actual, desired, *args, **kwargs)
'''


def adapt(source, package):
    """Point relative imports at `cntk`, and imports of test helpers at the adapted copies."""

    def absolute(match):
        parent = package[: len(package) - len(match.group(2)) + 1]
        return "{}from {} import".format(match.group(1), ".".join(parent + match.group(3).split()))

    source = re.sub(r"(?m)^([ \t]*)from (\.+)([\w.]*) import", absolute, source)
    source = re.sub(r"\bcntk((?:\.\w+)*\.tests)\b", r"upstream\1", source)
    source = re.sub(r"from (\w+_test) import", r"from upstream.{}.\1 import".format(".".join(package[1:])), source)
    source = source.replace("from _cntk_py import", "from cntk.cntk_py import")
    source = source.replace("[ax_slices]", "[tuple(ax_slices)]")
    changed = r"\bnp\.(?:testing\.)?(asarray|array|clip|assert_array_almost_equal)\b"
    return re.sub(changed, r'__import__("old_numpy").\1', source)


def lay_out(root):
    """Write the adapted suite under `root` and return its files' paths."""
    site = subprocess.check_output([str(HERE / "cntk27"), "--site-packages"], universal_newlines=True)
    release = Path(site.strip()) / "cntk"
    (root / "conftest.py").write_text(CONFTEST)
    (root / "old_numpy.py").write_text(OLD_NUMPY)
    (root / "pytest.ini").write_text("[pytest]\npython_files = *.py\npython_classes = *Test\n")
    files = []
    for path in sorted(release.glob("**/tests/*.py")):
        name = path.relative_to(release)
        if name.as_posix().startswith(LEFT_OUT) or name.name == "__init__.py":
            continue
        target = root / "upstream" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        for folder in name.parents:
            (root / "upstream" / folder / "__init__.py").touch()
        source = adapt(path.read_text(encoding="utf-8-sig"), ["cntk"] + list(name.parent.parts))
        target.write_text(source, encoding="utf-8")
        files.append(name.as_posix())
    return files


def pytest(root, file, arguments, passed=os.devnull, **options):
    environment = dict(
        os.environ,
        UPSTREAM_PASSED=str(passed),
        PYTHONPATH=os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")])),
        PATH=os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        OMP_NUM_THREADS="1",
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_rmaps_base_oversubscribe="1",
        OMPI_MCA_btl="self,vader",
        OMPI_MCA_oob_tcp_if_include="lo",
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "upstream/" + file]
    return subprocess.run(command + arguments, cwd=str(root), env=environment, **options).returncode


def passes(root, file, timeout):
    """Count the passing cases of each test function in one file."""
    passed = root / (file.replace("/", "_") + ".passed")
    passed.touch()
    try:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        pytest(root, file, ["--tb=no", "--assert=plain"], passed, timeout=timeout, **quiet)
    except subprocess.TimeoutExpired:
        print("{}: no answer in {} s".format(file, timeout))
    return collections.Counter(passed.read_text().split())


def report(results, baseline, verbose):
    totals = collections.Counter()
    for file, passed in results.items():
        wanted = baseline[file]
        short = wanted - passed
        counts = {"functions": len(wanted), "cases": sum(wanted.values())}
        counts.update(whole=len(wanted) - len(short), passed=counts["cases"] - sum(short.values()))
        totals.update(counts)
        print("{:52} {whole:3}/{functions:<3} functions {passed:4}/{cases} cases".format(file, **counts))
        for function in sorted(short) if verbose else ():
            print("    {} {}/{}".format(function, passed[function], wanted[function]))
    print("{whole} of {functions} test functions, {passed} of {cases} cases".format(**totals))
    return totals["whole"] / totals["functions"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("-v", "--verbose", action="store_true")
    parser.add_argument("--skip", nargs="+", default=[], metavar="PREFIX")
    parser.add_argument("--at-least", type=float, default=1.0, help="share of test functions needed for exit 0")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=int, default=1200, help="seconds for one file")
    parser.add_argument("--write-baseline", action="store_true")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        files = lay_out(root)
        if args.pytest:
            return pytest(root, args.pytest[0], args.pytest[1:])
        baseline = collections.defaultdict(collections.Counter)
        if not args.write_baseline:
            for line in BASELINE.read_text().splitlines():
                file, function, cases = line.split("\t")
                baseline[file][function] = int(cases)
            files = [f for f in baseline if f.startswith(tuple(args.prefixes)) and not f.startswith(tuple(args.skip))]
        if not files:
            parser.error("no test file matches")
        with ThreadPoolExecutor(args.jobs) as pool:
            results = dict(zip(files, pool.map(lambda file: passes(root, file, args.timeout), files)))

    if args.write_baseline:
        rows = [(file, *count) for file, passed in results.items() for count in sorted(passed.items())]
        BASELINE.write_text("".join("{}\t{}\t{}\n".format(*row) for row in rows))
        return 0
    return int(report(results, baseline, args.verbose) < args.at_least)


if __name__ == "__main__":
    sys.exit(main())

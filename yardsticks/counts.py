#!/usr/bin/env python3
"""Run the conformance checks, and fail if any count is below the one recorded in counts.json.

    python counts.py [NAME...] [--material FOLDER] [--cntk GIT_DIR] [--record] [--jobs 2]

Some checks read other people's programs, models and data, which are not part of this project. They run only if
--material names the folder that has these, and --cntk a clone of CNTK for its tutorials and configurations. A run ends
with a table of all checks: passed, fallen, crashed, or skipped and why.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECORDED = HERE / "counts.json"
ON_PRETEND_GPU = "{material}/platforms/pretend_gpu.py --card tf32 --"
PYTEST = "-m pytest -q -p no:cacheprovider --tb=line"
CHECKS = {  # The longest come first, so that no core waits at the end.
    "cases": PYTEST + " -c /dev/null --rootdir {material}/cases {material}/cases",
    "jobs under Wine": "{material}/platforms/check_windows.py {here}/..",
    "CNTK's scripts": "{material}/scripts/check_scripts.py {cntk}",
    "upstream tests": "{here}/upstream_tests.py -v",
    "models in PyTorch": "{material}/corpus/check_torch.py {material}/corpus/models",
    "int8": "{material}/devices/check_int8.py",
    "BrainScript runs": "{material}/brainscript/check_brainscript.py {cntk}",
    "BrainScript networks": "{here}/check_configs.py {cntk}",
    "ops, pretend GPU": f"{ON_PRETEND_GPU} {PYTEST} tests/ops tests/gpu tests/layers/test_user_function.py",
    "programs, pretend GPU": ON_PRETEND_GPU + " {material}/programs/check_programs.py {material}/programs",
    "rules, pretend GPU": PYTEST + " -c /dev/null --rootdir {material}/platforms {material}/platforms",
    "random graphs": "{here}/check_graphs.py",
    "ONNX node tests": "{here}/onnx_node_tests.py",
    "random graphs in ONNX": "{here}/check_onnx.py --graphs 100",
    "random graphs in PyTorch": "{here}/check_torch_graphs.py",
    "damaged files": "{here}/fuzz.py",
    "released": "{material}/released/check_released.py",
    "programs": "{material}/programs/check_programs.py {material}/programs",
    "models": "{material}/corpus/check_models.py {material}/corpus/models",
    "models saved again": "{here}/check_resaved.py {material}/corpus/models",
    "models in ONNX": "{here}/check_onnx.py {material}/corpus/models",
    "Paddle models": "{here}/check_paddle.py {material}/corpus/paddle",
    "data files": "{here}/check_readers.py {material}/corpus/data",
    "retargeted models": "{here}/check_retarget.py {material}/corpus",
    "ELL files": "{material}/devices/check_ell.py",
    "keyword spotter": "{material}/devices/check_spotter.py",
    "public names": "{here}/api_surface.py -v",
    "undocumented names": "{here}/api_names.py",
}
UNSTEADY = {"upstream tests": 3, "ONNX node tests": 3, "random graphs": 1}
"""How far a count may fall with no change of ours: some of these tests hang on one rounding, which differs between
processors, and CNTK 2.7 fails at random on a few graphs."""


def count(name, folders):
    """The first number of the last "N of M" or "N passed" that a check prints, or None, and the seconds it took."""
    words, start = [word.format(here=HERE, **folders) for word in CHECKS[name].split()], time.monotonic()
    output = subprocess.run(
        [sys.executable, *words],
        cwd=HERE.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ).stdout
    print(f"== {name}\n{output.rstrip()}", flush=True)
    found = re.findall(r"(?m)^(?:\d+ failed, )?(\d+) (?:of \d+|passed)", output)
    return int(found[-1]) if found else None, round(time.monotonic() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CHECKS))
    parser.add_argument("--material", type=lambda folder: Path(folder).resolve())
    parser.add_argument("--cntk", type=lambda folder: Path(folder).resolve())
    parser.add_argument("--record", action="store_true", help="make today's counts the ones to keep up")
    parser.add_argument("--jobs", type=int, default=2, help="how many checks run at a time")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CHECKS):
        parser.error(f"there is no check {', '.join(map(repr, unknown))}; the checks are {', '.join(CHECKS)}")

    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # For `recntk` and `cntk`.
    recorded, found, rows = json.loads(RECORDED.read_text()), {}, []
    folders = {"material": args.material, "cntk": args.cntk}
    needs = {
        name: " and ".join(f"--{option}" for option in folders if not folders[option] and f"{{{option}}}" in command)
        for name, command in CHECKS.items()
    }
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {name: pool.submit(count, name, folders) for name in CHECKS if name in args.names and not needs[name]}
    for name in CHECKS:
        number, seconds = runs[name].result() if name in runs else (None, "")
        if name not in runs:
            outcome = f"skipped: needs {needs[name]}" if name in args.names else "skipped: not asked for"
        elif number is None:
            outcome = "crashed"
        else:
            found[name] = number
            outcome = "fallen" if number < recorded.get(name, 0) - UNSTEADY.get(name, 0) else "passed"
        rows.append((name, found.get(name, ""), recorded.get(name, ""), seconds, outcome))
    print()
    for row in [("Check", "Count", "Recorded", "Seconds", "Outcome"), *rows]:
        print("{:26}{:>6}{:>10}{:>9}  {}".format(*row))
    if args.record:
        RECORDED.write_text(json.dumps({**recorded, **found}, indent=2) + "\n")
    return int(any(row[-1] == "crashed" or (row[-1] == "fallen" and not args.record) for row in rows))


if __name__ == "__main__":
    sys.exit(main())

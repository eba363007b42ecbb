"""Compare each ONNX import rule with ONNX Runtime, on random and awkward values of every element type.

    python yardsticks/onnx_values.py [--seeds N] [-v] [PART_OF_A_CASE ...]

The cases are those of tests/onnx_import/awkward.py. Each runs with fixed sizes, with a free axis, and once more after
it has been saved in CNTK's format and exported. A value that differs ends the run with status 1.
"""

import argparse
import collections
import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.onnx_import.awkward import CASES, TYPES, outcomes

FORMS = {"fixed": {}, "free": {"free": True}, "exported again": {"again": True}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the cases that contain one of these")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("-v", action="store_true", help="list the refusals too")
    options = parser.parse_args()
    cases = [case for case in CASES if any(part in case for part in options.names or [""])]
    counts = collections.Counter()
    for case, type_name, form, seed in itertools.product(cases, TYPES, FORMS, range(options.seeds)):
        for level, verdict in enumerate(outcomes(case, type_name, seed, **FORMS[form])):
            is_refusal = verdict not in ("agrees", "differs", "has no judge")
            counts["is refused" if is_refusal else verdict] += 1
            if verdict == "differs" or (options.v and is_refusal):
                print(f"{case}, {type_name}, {form}, seed {seed}, level {level}: {verdict}", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in sorted(counts.items())))
    return int(counts["differs"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())

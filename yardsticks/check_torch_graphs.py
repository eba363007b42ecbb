"""Takes seeded random graphs to PyTorch, and compares values and gradients with ReCNTK's own.

python yardsticks/check_torch_graphs.py [COUNT [FIRST_SEED]]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.pytorch.agreement import assert_random_graph_agrees


def main(count=300, first=0):
    passed = 0
    for seed in range(first, first + count):
        try:
            assert_random_graph_agrees(seed)
            passed += 1
        except Exception as error:
            print("seed %d: %s: %.300s" % (seed, type(error).__name__, error), flush=True)
    print("%d of %d random graphs agree in PyTorch" % (passed, count))
    return passed != count


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

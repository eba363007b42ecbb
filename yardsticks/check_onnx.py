"""Converts each saved CNTK model in a folder to ONNX, and compares it with its source in ONNX Runtime.

    check_onnx.py MODEL_DIR [-v]
    check_onnx.py --graphs N [-v]

Each model is exported three ways: as `recntk convert` does, with lengths and indices as inputs, and as `save` does.
The first two run at two batch sizes and two lengths. Files that end in .npz or .ckp are passed over.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from random_graphs import build

from cntk._onnx_export.model import export
from cntk._onnx_export.options import Options
from recntk.check import check_onnx
from recntk.models import open_model
from recntk.models.graph_cases import case_for, random_cases

TOLERANCE = 1e-4  # times the largest magnitude in the output
WAYS = [(Options(), (1, 3)), (Options(lengths=True, sparse_as_indices=True), (2, 4)), (Options(classic=True), (1,))]


def check_file(path):
    """The largest error, and the ops of the plain conversion."""
    errors, ops = [], []
    for options, batches in WAYS:
        exported = open_model(path).export(**vars(options))
        cases, reason = random_cases(exported, batches)
        if reason:
            raise RuntimeError(reason)
        errors.append(check_onnx(exported.whole(), cases, TOLERANCE))
        ops.append(Counter(node.op_type for node in exported.skeleton.graph.node))
    return max(errors), ops[0]


def check_graph(seed):
    """The same for a random graph, on its own data."""
    graph, errors, ops = build(seed), [], []
    for options, batches in WAYS:
        exported = export(graph.model._node, options)
        feeds = [graph.feed(graph.model, batch=n, longest=2 * n + 1, ragged=options.lengths) for n in batches]
        errors.append(check_onnx(exported.whole(), [case_for(exported, feed) for feed in feeds], TOLERANCE))
        ops.append(Counter(node.op_type for node in exported.skeleton.graph.node))
    return max(errors), ops[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("model_dir", type=Path, nargs="?")
    source.add_argument("--graphs", type=int, metavar="N", help="check N random graphs in place of a folder")
    parser.add_argument("-v", "--verbose", action="store_true", help="list each model with its error and its ops")
    args = parser.parse_args()
    if args.model_dir:
        paths = [path for path in sorted(args.model_dir.iterdir()) if path.suffix not in (".npz", ".ckp")]
        kind, check, items = "models", check_file, {path.name: path for path in paths}
    else:
        kind, check, items = "graphs", check_graph, {f"seed {seed}": seed for seed in range(args.graphs)}
    matches = 0
    for name, item in items.items():
        try:
            error, ops = check(item)
        except (ValueError, RuntimeError) as problem:
            print(f"{name}: {problem}", flush=True)
            continue
        matches += 1
        if args.verbose:
            print(f"{name}: {error:.2g};", ", ".join(f"{count} {op}" for op, count in ops.most_common()), flush=True)
    print(f"{matches} of {len(items)} {kind} match")
    return 0 if items and matches == len(items) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Loads each model in a folder, saves it again, and checks that CNTK 2.7 gets the same outputs from both files.

    check_resaved.py MODEL_DIR

The environment variable CNTK27 names the command that runs Python with the release; the default is `cntk27` beside
this file. That Python runs this file too, with --compare. Files that end in .npz or .ckp are passed over.
"""

import argparse
import os
import subprocess
import sys
import tempfile

import numpy as np
import scipy.sparse

import cntk as C

LENGTHS = (5, 2)


def model_names(folder):
    return sorted(name for name in os.listdir(folder) if not name.endswith((".npz", ".ckp")))


def reason(error):
    return "%s: %s" % (type(error).__name__, str(error).strip().split("\n")[0])


def batch_for(variable, random):
    def samples(count):
        if variable.is_sparse:
            ones = (np.ones(count, np.float32), (np.arange(count), random.randint(variable.shape[-1], size=count)))
            return scipy.sparse.csr_matrix(ones, shape=(count, variable.shape[-1]))
        # A scalar input usually takes an index.
        values = random.rand(count, *variable.shape) if variable.shape else random.randint(10, size=count)
        return values.astype(variable.dtype)

    return [samples(count) for count in LENGTHS] if len(variable.dynamic_axes) == 2 else samples(len(LENGTHS))


def observe(path):
    """In the release: the names and shapes of a model's ends, and its outputs."""
    loaded = C.load_model(path)
    ends = [(end.name, end.shape) for end in loaded.arguments + loaded.outputs]
    # The copy has fresh uids, without which the release cannot run some v1 models.
    inputs = {end: C.input_variable(end.shape, dynamic_axes=end.dynamic_axes) for end in loaded.placeholders}
    model = loaded.clone("share", inputs)
    if C.logging.depth_first_search(model, lambda node: getattr(node, "op_name", "") == "OptimizedRNNStack", depth=-1):
        model = C.misc.convert_optimized_rnnstack(model)  # The release has no kernel for it on a CPU.
    random = np.random.RandomState(0)
    results = model.eval({argument: batch_for(argument, random) for argument in model.arguments})
    results = [results[output] for output in model.outputs] if isinstance(results, dict) else [results]
    return ends, [np.concatenate([np.ravel(part) for part in r]) if isinstance(r, list) else r for r in results]


def difference(original, resaved):
    (ends, values), (new_ends, new_values) = observe(original), observe(resaved)
    if ends != new_ends:
        return "its inputs and outputs are %s, and were %s" % (new_ends, ends)
    for index, (old, new) in enumerate(zip(values, new_values)):
        if old.shape != new.shape or not np.abs(old - new).max() <= 1e-5 * np.abs(old).max():
            return "output %d differs" % index
    return None


def compare(originals, resaved):
    matches = 0
    for name in model_names(resaved):
        try:
            problem = difference(os.path.join(originals, name), os.path.join(resaved, name))
        except Exception as error:
            problem = reason(error)
        matches += problem is None
        if problem:
            print("%s: %s" % (name, problem), flush=True)
    count = len(model_names(originals))
    print("%d of %d resaved models match" % (matches, count))
    return 0 if matches == count > 0 else 1


def resave_and_compare(originals):
    release = os.environ.get("CNTK27", os.path.join(os.path.dirname(os.path.abspath(__file__)), "cntk27"))
    with tempfile.TemporaryDirectory() as resaved:
        for name in model_names(originals):
            try:
                C.load_model(os.path.join(originals, name)).save(os.path.join(resaved, name))
            except Exception as error:
                print("%s: %s" % (name, reason(error)), flush=True)
        # The release's convolutions can crash on a single thread.
        environment = dict(os.environ, OMP_NUM_THREADS="2")
        environment.pop("PYTHONPATH", None)
        command = [release, os.path.abspath(__file__), originals, "--compare", resaved]
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE)
        if done.returncode:
            print("\n".join(done.stderr.decode(errors="replace").splitlines()[-5:]), file=sys.stderr)
        return done.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model_dir")
    parser.add_argument("--compare", metavar="RESAVED_DIR", help="compare with these files, in the Python at hand")
    args = parser.parse_args()
    return compare(args.model_dir, args.compare) if args.compare else resave_and_compare(args.model_dir)


if __name__ == "__main__":
    sys.exit(main())

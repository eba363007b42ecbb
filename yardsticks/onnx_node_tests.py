"""Count the node tests of the `onnx` package that give their expected outputs after `Function.load`.

    python yardsticks/onnx_node_tests.py [-v] [PART_OF_A_NAME ...]

CNTK fixes shapes, axes and the like when a graph is built, while the tests feed them as data. So a test that is
refused as it stands is tried again with the inputs after its first as initializers, which is how real models hold
them. The two counts are given apart. Tests whose names end in `_expanded` repeat others, and are left out.
Random numbers cannot be compared one by one. A wrong value in any other test ends the run with status 1.
"""

import argparse
import collections
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import cntk as C


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def load(case, fed):
    """The case's model with all but its first `fed` inputs as initializers."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for info, value in list(zip(model.graph.input, case.data_sets[0][0]))[fed:]:
        if info.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), info.name))
    return C.Function.load(model.SerializeToString(), format=C.ModelFormat.ONNX)


def matches(case, function):
    inputs, expected = case.data_sets[0]
    data = {info.name: value for info, value in zip(case.model.graph.input, inputs)}
    feed = {x: as_array(data[x.name]).astype(x.dtype) for x in function.arguments}
    results = function.forward(feed, function.outputs)[1]
    for output, wanted in zip(function.outputs, map(as_array, expected)):
        got = np.asarray(results[output], np.float64)
        # Sums of floats are not those of NumPy to the last bit. Integers must be equal.
        share = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol  # As onnx's own runner has it.
        tolerances = share, max(case.atol, 1e-3 if wanted.dtype == np.float16 else 1e-6)
        tolerances = (0, 0) if wanted.dtype.kind in "iub" else tolerances
        if got.shape != wanted.shape or not np.allclose(got, wanted.astype(np.float64), *tolerances, True):
            return False
    return True


def outcome(case):
    """How the case ends, and the message if it is refused."""
    for fed, verdict in ((len(case.model.graph.input), "match as they stand"), (1, "match with initializers")):
        try:
            function = load(case, fed)
            if any(node.op_type.startswith(("Bernoulli", "Random")) for node in case.model.graph.node):
                return "draw random numbers", ""
            return verdict if matches(case, function) else "differ", ""
        except (ValueError, RuntimeError) as error:
            message = str(error)
    return "are refused", message


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the tests whose names contain one of these")
    parser.add_argument("-v", action="store_true", help="list the tests that do not match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in collect_testcases() if "_expanded" not in case.name]
    cases = [case for case in cases if any(part in case.name for part in options.names or [""])]
    counts = collections.Counter()
    for case in cases:
        verdict, message = outcome(case)
        counts[verdict] += 1
        if options.v and not verdict.startswith("match"):
            print("{}: {}".format(case.name, message or verdict))
    print(", ".join("{} {}".format(count, verdict) for verdict, count in sorted(counts.items())))
    matched = sum(count for verdict, count in counts.items() if verdict.startswith("match"))
    print("{} of {} node tests of onnx {} match".format(matched, len(cases), onnx.__version__))
    return int(counts["differ"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())

"""Each graph of cases.py against what CNTK 2.7 gave for it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk._runtime.paths import on_path
from tests.helpers import assert_close, native_calls
from tests.sequence.cases import CASES, build, observe

RECORDED = json.loads(Path(__file__).with_name("cases.json").read_text())
NATIVE = re.compile(
    r"first|last|is_|to_batch($| alone)|to_sequence($| lengths)|broadcast_as|reduce_|softmax|unpack($| mask|_batch)"
    r"|converted |hierarchy|(loop of )?\w+_value by 1 |\w+_value by 3 from a (?!sequence)"
)
"""How the names of the cases that reach a tape begin. All others must not."""


def check(name, dtype, tolerance):
    got, want = observe(name, dtype), RECORDED[name]
    assert (got["type"], got["lengths"]) == (want["type"], want["lengths"])
    assert_close(np.array(got["value"]), np.array(want["value"]), tolerance)
    assert_close([np.array(each) for each in got["gradients"]], want["gradients"], tolerance)


@pytest.mark.parametrize("name", CASES)
def test_types_values_and_gradients(name):
    with on_path("native"), native_calls() as calls:
        check(name, np.float32, 3e-4)
    assert bool(calls) == bool(NATIVE.match(name) and C.use_default_device() == C.cpu())
    if calls:
        with on_path("tuned"):
            check(name, np.float32, 3e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 3e-4), (np.float16, 3e-2)])
@pytest.mark.parametrize("name", [name for name in CASES if name != "where fractions" and " by 3 " not in name])
def test_other_precisions_on_the_interpreter(name, dtype, tolerance):
    with on_path("interpreter"):
        check(name, dtype, tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if " by " not in name])
def test_survives_saving(name, tmp_path):
    f, feeds = build(name)
    f.save(str(tmp_path / "model"))
    loaded = C.load_model(str(tmp_path / "model"))
    assert loaded.output.dynamic_axes == f.output.dynamic_axes
    value = loaded.eval({new: feeds[old] for new, old in zip(loaded.arguments, f.arguments, strict=True)})
    flat = np.concatenate([np.ravel(part) for part in (value if isinstance(value, list) else [value])])
    assert_close(flat, np.array(RECORDED[name]["value"]), 3e-4)

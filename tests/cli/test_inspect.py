import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from tests.formats.graphs import sample_outputs
from tests.formats.stored import FILES, outputs_in_the_release
from tests.helpers import assert_close


def test_json_counts_parameters_and_multiply_adds(recntk):
    Path("net").write_bytes(FILES["batch_norm_convnet.v2"])
    facts = json.loads(recntk("inspect net --json"))
    assert (facts["format"], facts["version"]) == ("CNTK v2", 3)
    assert [(x["name"], x["shape"], x["dynamic_axes"]) for x in facts["inputs"]] == [("x", [2, 7, 6], ["batch"])]
    assert [(row["op"], row["shape"], row["parameters"], row["multiply_adds"]) for row in facts["layers"]] == [
        ("Convolution", [4, 7, 6], 76, 4 * 7 * 6 * 18),
        ("BatchNormalization", [4, 7, 6], 8, 0),
        ("ReLU", [4, 7, 6], 0, 0),
        ("MaxPooling", [4, 3, 3], 0, 0),
        ("Dense", [3], 111, 108),
    ]
    assert (facts["parameters"], facts["multiply_adds"]) == (195, 3132)


def test_shared_weights_count_once_and_free_sizes_have_no_cost(recntk):
    layer = C.layers.Convolution2D(3, 1, pad=True)
    layer(layer(C.input_variable((1, C.FreeDimension, C.FreeDimension)))).save("net")
    facts = json.loads(recntk("inspect net --json"))
    assert (facts["parameters"], facts["multiply_adds"]) == (10, None)


def test_layers_have_their_attributes(recntk):
    maps = C.layers.Convolution2D((3, 2), 4, strides=(2, 1), pad=(True, False))(C.input_variable((1, 8, 8)))
    C.leaky_relu(C.reduce_max(maps, axis=1), 0.1).save("net")
    conv, reduced, _ = (row["attributes"] for row in json.loads(recntk("inspect net --json"))["layers"])
    assert (conv["strides"], conv["autoPadding"]) == ([1, 2, 1], [False, True, False])
    assert (reduced["reductionOpName"], reduced["axisVec"]) == ("Max", [1])
    assert "strides=[1,2,1]" in recntk("inspect net")


def test_model_with_a_user_function_is_shown_and_cut(recntk):
    class Proposals(C.ops.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable(4, np.float32, self.inputs[0].dynamic_axes) for _ in "ab"]

        def serialize(self):
            return {}

    features = C.tanh(C.input_variable(2), name="features")
    C.layers.Dense(3)(C.user_function(Proposals([features], name="rois")).outputs[1]).save("net")
    assert [row["op"] for row in json.loads(recntk("inspect net --json"))["layers"]] == ["Tanh", "Proposals", "Dense"]
    Path("rows").write_text("0,0")
    assert recntk("predict net rows --node features") == "0.0,0.0\n"
    recntk("convert net part --node features")
    for command in "predict net rows", "convert net whole", "convert net whole.onnx":
        assert "--node, such as 'features'" in recntk(command, 1)
    with pytest.raises(ValueError, match="import that class first"):
        C.load_model("net")


def test_table_shows_names_as_text(recntk):
    C.relu(C.input_variable(2, name="[bold]x"), name="\x1b[2J").save("net")
    table = recntk("inspect net")
    assert "[bold]x" in table and "\x1b" not in table


def test_plot(recntk):
    pytest.importorskip("graphviz")
    Path("old").write_bytes(FILES["version_12.v1"])
    assert "CNTK v1, version 12" in recntk("inspect old --plot old.dot")
    assert "conv.W" in Path("old.dot").read_text()


def test_inspect_and_convert_leave_pytorch_alone(tmp_path):
    (tmp_path / "old").write_bytes(FILES["version_12.v1"])
    script = (
        "import contextlib, sys; from recntk.cli import main\n"
        "for line in ('convert old new', 'inspect new'):\n"
        "    with contextlib.suppress(SystemExit): main(line.split())\n"
        "print('torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("CNTK v2") and printed.endswith("False\n")
    assert_close(sample_outputs(C.load_model(tmp_path / "new")), outputs_in_the_release("version_12"), 1e-4)


def test_errors(recntk):
    Path("old").write_bytes(FILES["mlp.v1"])
    assert "absent" in recntk("inspect absent", 1)
    assert "another name" in recntk("convert old ./old", 1)
    assert "Missing" in recntk("convert old", 2)


@pytest.mark.parametrize("command", ["inspect", "predict", "convert"])
def test_help_has_an_example(command, recntk):
    assert "Example" in recntk(f"{command} --help")

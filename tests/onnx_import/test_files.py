"""Axes, names, parameters, metadata, and files that are damaged or ask for too much."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import cntk as C
from tests.helpers import assert_close, has_symlinks, noise
from tests.onnx_import.graphs import compare, loaded, parsed

FREE = C.FreeDimension


@pytest.mark.parametrize(
    ("shape", "body", "producer", "axes", "sample"),
    [
        ("n, 4", "y = Relu (x)", "", 1, (4,)),
        ("1, 4", "y = Relu (x)", "", 1, (4,)),
        ("1, 4", "y = Relu (x)", "CNTK", 0, (1, 4)),
        ("2, 4", "y = Relu (x)", "", 0, (2, 4)),
        ("n, t, 4", "y = Relu (x)", "", 1, (FREE, 4)),
        ("n, 4", "y = Softmax <axis = 0> (x)", "", 0, (FREE, 4)),
        ("n, 4", "t = Transpose (x) y = MatMul (x, t)", "", 0, (FREE, 4)),
        ("1, 4", "y = Transpose (x)", "", 0, (1, 4)),
        ("1, 4", "y = ReduceSum (x)", "", 1, (4,)),
        ("n, 4", "y = ReduceMean (x)", "", 1, (4,)),
    ],
)
def test_which_axes_become_dynamic(shape, body, producer, axes, sample):
    (x,) = compare(parsed(f"(float[{shape}] x) => (y) {{ {body} }}", producer=producer)).arguments
    assert (len(x.dynamic_axes), x.shape) == (axes, sample)


def test_a_fixed_batch_of_one_treats_each_sample_alone():
    z, data = loaded(parsed("(float[1, 4] x) => (y) { m = ReduceMax (x) y = Sub (x, m) }")), noise(3, 4)
    assert_close(z.eval(data), data - data.max(1, keepdims=True))


def test_a_slice_to_a_far_end_keeps_the_batch():
    model = parsed("(float[n, t] x) => (y) { y = Slice (x, starts, ends) }", starts=[0, 1], ends=[10**4, 10**7])
    assert compare(model).arguments[0].dynamic_axes


def test_names_and_the_kinds_of_weights():
    text = """(float[n, 4] x) => (scores, hidden) {
        centred = Sub (x, mean) [first] hidden = Gemm <transB = 1> (centred, w, b) scaled = Mul (hidden, half)
        scores = Add (scaled, mask) }"""
    z = compare(
        parsed(text, mean=noise(4), w=noise(2, 4), b=noise(2), half=np.float32(0.5), mask=np.float32([0, -1e9]))
    )
    assert [output.name for output in z.outputs] == ["scores", "hidden"]
    assert {parameter.name: parameter.shape for parameter in z.parameters} == {"w": (4, 2), "b": (2,)}
    assert z.find_by_name("first").shape == (2,)


def test_tied_weights_stay_one_parameter():
    text = "(int64[n] i) => (y) { e = Gather (table, i) t = Transpose (table) y = MatMul (e, t) }"
    assert len(compare(parsed(text, table=noise(5, 2)), i=np.array([4, 0])).parameters) == 1


def test_constants_and_labels_survive_a_round_trip(tmp_path):
    z = C.times(C.input_variable(3), C.constant(noise(3, 2))) + C.parameter(init=noise(2), name="b")
    z.root_function.custom_attributes["recntk.labels"] = '["cat", "dog"]'
    z.save(tmp_path / "model.onnx", format=C.ModelFormat.ONNX)
    back = C.load_model(tmp_path / "model.onnx")
    assert [parameter.name for parameter in back.parameters] == ["b"]
    assert back.root_function.custom_attributes["recntk.labels"] == '["cat", "dog"]'


def test_one_message_lists_all_unsupported_ops():
    text = "(float[2, 2] x) => (y) { a = Det (x) b = NonZero (a) c = Det (b) y = own.Thing (c) unused = Unique (x) }"
    with pytest.raises(ValueError, match=r"cannot be imported: Det \(2\), NonZero \(1\), own.Thing \(1\)\.$"):
        loaded(parsed(text))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[sum] y = Add (x, w)", r"Add node 'sum': the shapes \[2, 3\], \[4\] do not broadcast"),
        ("y = Add (x, absent)", "nothing computes the tensor 'absent'"),
        ("t = Relu (y) y = Add (x, t)", "contains a cycle"),
        ("y = Relu (x, x)", "cannot have 2 inputs"),
        ("y = Cast (x)", "attribute 'to' is missing"),
        ("y = Softmax <axis = 2> (x)", "no axis 2"),
        ("s = Constant <value_ints = [99999, 99999]> () y = ConstantOfShape (s)", "outside the limit"),
        ("s = Constant <value_ints = [99999999999]> () y = Tile (w, s)", "outside the limit"),
        ("i = Cast <to = 7> (x) y = Reshape (x, i)", "input 'i' must be a constant"),
    ],
)
def test_a_faulty_node_is_named(body, message):
    with pytest.raises(ValueError, match=message):
        loaded(parsed(f"(float[2, 3] x) => (y) {{ {body} }}", w=noise(4)))


def test_a_function_that_calls_itself():
    text = """(float[2] x) => (y) { y = own.Again (x) }
        <domain: "own", opset_import: ["" : 18, "own" : 1]> Again (x) => (y) { y = own.Again (x) }"""
    with pytest.raises(ValueError, match="nest more than"):
        loaded(parsed(text))


def small_model():
    return parsed("(float[n, 3] x) => (y) { y = MatMul (x, w) }", w=noise(3, 2))


def test_a_file_that_is_cut_short_anywhere_is_refused():
    content = small_model().SerializeToString()
    for length in range(len(content) - len("B\x07\n\x03own\x10\x01")):
        with pytest.raises(ValueError, match="Cannot read"):
            C.load_model(content[:length])


def test_a_shape_larger_than_its_data():
    model = small_model()
    model.graph.initializer[0].dims[1] = 2**40
    with pytest.raises(ValueError, match="'w' does not fill shape"):
        loaded(model)


def with_external_data(folder, location):
    model = small_model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=4)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "inside").mkdir()
    for place in (folder / "outside.bin", folder / "inside" / "weights.bin"):
        place.write_bytes(bytes(4) + noise(3, 2).tobytes())
    (folder / "inside" / "short.bin").write_bytes(bytes(12))
    if location == "link.bin":
        if not has_symlinks():
            pytest.skip("needs symbolic links")
        (folder / "inside" / location).symlink_to(folder / "outside.bin")
    (folder / "inside" / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "inside" / "model.onnx"


def test_external_data(tmp_path):
    path = with_external_data(tmp_path, "weights.bin")
    assert_close(C.load_model(path).w.value, noise(3, 2))
    with pytest.raises(ValueError, match="load the model by its path"):
        C.load_model(path.read_bytes())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        *((each, "outside the model's folder") for each in ("../outside.bin", "..\\outside.bin", "link.bin", "{}")),
        ("absent.bin", "is missing"),
        ("short.bin", "cut short"),
    ],
)
def test_external_data_that_is_out_of_reach(location, message, tmp_path):
    with pytest.raises(ValueError, match=f"model.onnx.*{message}"):
        C.load_model(with_external_data(tmp_path, location.format(tmp_path / "outside.bin")))


@pytest.mark.parametrize("name", ["classifier", "pooled", "normalized", "tagger", "reader"])
def test_files_of_cntk_load_as_they_did_there(name):
    path = Path(__file__).parent / "written_by_cntk" / name
    z, recorded = C.load_model(path.with_suffix(".onnx")), np.load(path.with_suffix(".npz"))
    assert (z.arguments[0].shape, z.arguments[0].dynamic_axes) == (tuple(recorded["shape"]), ())
    assert_close(z.eval(recorded["x"]), recorded["y"])
    assert z.parameters

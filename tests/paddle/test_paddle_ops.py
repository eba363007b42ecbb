import numpy as np
import pytest

from recntk.check import open_session
from recntk.formats.paddle.convert import convert_files
from recntk.formats.paddle.files import locate
from recntk.models import open_model
from tests.paddle.fluid_writer import record, write_graph

FAMILIES = ["activations", "arithmetic", "shapes", "indexing", "spatial", "images", "recurrent", "transformer"]
FAMILIES += ["detection", "control", "regions", "quantized", "decoding", "lists"]
MODELS = [f"{kind}_{family}" for kind in ("pdmodel", "pir") for family in FAMILIES]
MODELS += ["fluid_tensors", "fluid_sequences", "fluid_detection", "fluid_regions", "fluid_decoding", "fluid_control"]


def assert_matches(folder, opset=None, fixed=False):
    with np.load(folder / "expected.npz") as arrays:
        feeds = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        expected = [arrays[f"out:{index}"] for index in range(len(arrays) - len(feeds))]
    model = convert_files(locate(folder), opset, {name: x.shape for name, x in feeds.items() if fixed})
    for output, got, want in zip(model.graph.output, open_session(model).run(feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=output.name, strict=True)
        declared = zip(output.type.tensor_type.shape.dim, want.shape, strict=True)
        assert all(dim.dim_value == size for dim, size in declared if dim.HasField("dim_value")), output.name
    return model


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("fixed", [False, True], ids=["free", "fixed"])
def test_ops_give_paddles_results(saved, name, fixed):
    assert_matches(saved / name, fixed=fixed)


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        *(("pir_recurrent", 9), ("pdmodel_spatial", 11), ("pdmodel_activations", 11), ("pir_shapes", 11)),
        *(("fluid_tensors", 11), ("fluid_detection", 11), ("pir_transformer", 11), ("pdmodel_control", 11)),
        *(("pir_arithmetic", 13), ("pir_activations", 21), ("pdmodel_images", 21)),
    ],
)
def test_other_opsets(saved, name, opset):
    assert assert_matches(saved / name, opset).opset_import[0].version == opset


def test_an_op_names_the_opset_that_it_needs(saved):
    with pytest.raises(ValueError, match=r"the grid_sample op .* needs opset 16 or later"):
        convert_files(locate(saved / "pir_images"), 13)


@pytest.mark.parametrize("kind", ["pdmodel", "pir"])
def test_fixed_shapes_leave_no_shape_arithmetic(saved, kind):
    model = convert_files(locate(saved / f"{kind}_transformer"), shapes={"x": (1, 3, 4)})
    assert not {node.op_type for node in model.graph.node} & {"Shape", "Cast", "Range", "Concat", "Identity"}


@pytest.mark.parametrize("kind", ["pdmodel", "pir"])
def test_the_data_chooses_the_branch_and_the_number_of_turns(saved, kind):
    session = open_session(convert_files(locate(saved / f"{kind}_control")))
    for x in (np.ones((3, 3), np.float32), -np.ones((4, 3), np.float32)):
        _, second, _, _, grown = session.run({"x": x})
        np.testing.assert_array_equal(second, x + 1 if x.sum() > 0 else x[:1])
        assert len(grown) == len(x) * (len(x) + 2)


def test_a_bias_joins_its_convolution(tmp_path):
    ops = [
        ("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"}, {}),
        ("elementwise_add", {"X": "c", "Y": "b"}, {"Out": "y"}, {"axis": 1}),
    ]
    write_graph(tmp_path, ops, {"w": (2, 1, 1, 1), "b": (2,)}, (-1, 1, 1, 2))
    (tmp_path / "__params__").write_bytes(record(np.array([10, 20])) + record(np.ones((2, 1, 1, 1))))
    model = convert_files(locate(tmp_path))
    assert [node.op_type for node in model.graph.node] == ["Conv"]
    (y,) = open_session(model).run({"x": np.float32([[[[1, 2]]]])})
    assert y.tolist() == [[[[11, 12]], [[21, 22]]]]


def test_one_message_counts_all_unsupported_ops_that_are_needed(tmp_path):
    steps = [("warp", "x", "a"), ("relu", "a", "b"), ("warp", "b", "c"), ("fft_c2c", "c", "y"), ("unused", "x", "z")]
    write_graph(tmp_path, [(kind, {"X": x}, {"Out": y}, {}) for kind, x, y in steps])
    with pytest.raises(
        ValueError, match=r"__model__ has Paddle ops that cannot be converted: fft_c2c \(1\), warp \(2\)\.$"
    ):
        convert_files(locate(tmp_path))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"ksize": [2, 2], "strides": [0, 1]}, "strides must be positive"),
        ({"ksize": [1, 1], "strides": [2, 2], "ceil_mode": 1}, "wholly outside"),
        ({"ksize": [10**9, 3], "adaptive": 1}, "number of bins must be from 0 to"),
        ({}, "lacks the attribute"),
    ],
)
def test_a_bad_op_is_named_with_its_shapes(tmp_path, attributes, message):
    write_graph(tmp_path, [("pool2d", {"X": "x"}, {"Out": "y"}, attributes)], shape=(-1, 1, 4, 4))
    with pytest.raises(ValueError, match=rf"the pool2d op that gives 'y', on shapes \[-1, 1, 4, 4\]: .*{message}"):
        convert_files(locate(tmp_path))


def test_large_constants_are_left_for_run_time(tmp_path):
    ops = [("fill_constant", {}, {"Out": "y"}, {"shape": [10**6, 10**6], "value": 1.0})]
    assert convert_files(locate(write_graph(tmp_path, ops))).ByteSize() < 1000


WHOLE, DIVISORS = np.int64([7, -7, 7, -7, 6]), np.int64([2, 2, -2, -2, -3])
REAL, REAL_DIVISORS = np.float32([7.5, -7.5, 2.5, 1e8, 1]), np.float32([2, 2, -2, 7, 0.1])


@pytest.mark.parametrize(
    ("release", "kind", "x", "z", "wanted"),
    [
        (1_008_005, "elementwise_floordiv", WHOLE, DIVISORS, [3, -3, -3, 3, -2]),
        (2_006_002, "elementwise_floordiv", WHOLE, DIVISORS, [3, -4, -4, 3, -2]),
        (2_006_002, "elementwise_floordiv", REAL, REAL_DIVISORS, [3, -4, -2, 14285714, 9]),
        (1_008_005, "elementwise_mod", WHOLE, DIVISORS, [1, -1, 1, -1, 0]),
        (2_006_002, "elementwise_mod", WHOLE, DIVISORS, [1, 1, -1, -1, 0]),
        (1_008_005, "elementwise_mod", REAL[:4], REAL_DIVISORS[:4], [1.5, 0.5, -1.5, 2]),
        (2_006_002, "elementwise_div", WHOLE, DIVISORS, [3, -3, -3, 3, -2]),
        (1_008_005, "elementwise_pow", WHOLE, DIVISORS, [49, 49, 0, 0, 0]),
        (2_006_002, "pow", abs(WHOLE), 0.5, [1, 1, 1, 1, 1]),
        (2_006_002, "trunc", WHOLE, 0.0, [7, -7, 7, -7, 6]),
        (2_006_002, "round", np.float32([7.5, -7.5, 2.5, -0.5, 0.49999997]), 0.0, [8, -8, 3, -1, 0]),
        (2_006_002, "equal", np.float32([1e-9, 1, np.inf]), np.float32([2e-9, 0.1, np.inf]), [True, False, True]),
    ],
)
def test_each_release_has_its_own_arithmetic(tmp_path, release, kind, x, z, wanted):
    """The values are those that Paddle 1.8.5 and 2.6.2 give."""
    inputs, attributes = ({"X": "x"}, {"factor": z}) if isinstance(z, float) else ({"X": "x", "Y": "z"}, {})
    feeds = {"x": x} if isinstance(z, float) else {"x": x, "z": z}
    write_graph(tmp_path, [(kind, inputs, {"Out": "y"}, attributes)], None, x.shape, feeds, x.dtype.name, release)
    assert open_session(convert_files(locate(tmp_path))).run(feeds)[0].tolist() == wanted


def test_a_pooling_whose_last_window_may_lie_outside_needs_a_shape(tmp_path):
    ops = [("pool2d", {"X": "x"}, {"Out": "y"}, {"ksize": [1, 1], "strides": [2, 2], "ceil_mode": 1})]
    with pytest.raises(ValueError, match=r"may lie outside the input; give an --input-shape"):
        convert_files(locate(write_graph(tmp_path, ops, shape=(-1, 1, -1, -1))))


@pytest.mark.parametrize(("reader", "shape", "note"), [("relu", (2, 3, 1), "keeps"), ("softmax", (2, 1), "runs only")])
def test_a_free_axis_is_squeezed_only_for_an_op_that_needs_it(tmp_path, reader, shape, note):
    ops = [("squeeze2", {"X": "x"}, {"Out": "s"}, {"axes": [1]}), (reader, {"X": "s"}, {"Out": "y"}, {})]
    model = convert_files(locate(write_graph(tmp_path, ops, shape=(-1, -1, 1))))
    x = np.ones((2, 3 if reader == "relu" else 1, 1), np.float32)
    assert open_session(model).run({"x": x})[0].shape == shape and note in model.doc_string


@pytest.mark.parametrize(("kind", "attributes"), [("warp", {}), ("round", {"decimals": 2})])
def test_the_layers_before_an_op_that_does_not_convert_can_be_used(tmp_path, kind, attributes):
    steps = [("relu", "x", "a", {}), (kind, "a", "b", attributes), ("tanh", "b", "y", {})]
    model = open_model(write_graph(tmp_path, [(op, {"X": x}, {"Out": y}, own) for op, x, y, own in steps]))
    assert [layer.op for layer in model.layers()] == ["Relu", f"paddle.{kind}", "Tanh"]
    assert model.select("a").run([[np.float32([-1, 0, 2])]])[0][0].tolist() == [0, 0, 2]
    for use in (model.as_onnx, model.as_function, lambda: model.select("y"), lambda: model.run([[np.zeros(3)]])):
        with pytest.raises(ValueError, match=rf"{kind}.*recntk inspect"):
            use()

import io
import sys

import numpy as np
import pytest

import cntk as C
from cntk._formats.v2 import dictionary
from cntk._function import function as function_module
from tests.formats.graphs import GRAPHS, sample_outputs, weights
from tests.formats.stored import FILES
from tests.helpers import Serialized, assert_close, noise


def saved(model):
    file = io.BytesIO()
    model.save(file)
    return file.getvalue()


def test_every_kind_of_source_and_any_format_argument(tmp_path):
    model, path = GRAPHS["mlp"](), tmp_path / "new folder" / "net.onnx"
    model.save(path)
    shifted = io.BytesIO(b"header" + path.read_bytes())
    shifted.seek(6)
    with open(path, "rb") as file:
        for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), file, shifted):
            assert_close(sample_outputs(C.load_model(source, format=C.ModelFormat.ONNX)), sample_outputs(model))


def test_names_uids_and_custom_attributes_come_back():
    model = GRAPHS["mlp"]()
    model.custom_attributes = {"classes": ["a", "b"], "scale": 0.5, "nested": {"count": 3}}
    loaded = C.load_model(saved(model))
    assert loaded.custom_attributes == model.custom_attributes
    assert (loaded.uid, loaded.hidden.W.shape) == (model.uid, (4, 5))
    assert [(leaf.name, leaf.uid) for leaf in loaded.inputs] == [(leaf.name, leaf.uid) for leaf in model.inputs]


def test_equal_uids_are_kept_apart():
    first, second = C.load_model(FILES["bidirectional.v2"]), C.load_model(FILES["bidirectional.v2"])
    second.parameters[0].value *= 3
    model = first - 2 * second
    assert len({leaf.uid for leaf in model.parameters}) < len(model.parameters)
    assert_close(sample_outputs(C.load_model(saved(model))), sample_outputs(model))


def test_open_placeholders_and_free_sizes_stay_open():
    layer = C.load_model(saved(C.times(C.placeholder(3, name="open"), weights(3, 2))))
    assert [(end.name, end.shape) for end in layer.placeholders] == [("open", (3,))]
    model = C.load_model(saved(C.reduce_sum(C.input_variable((C.FreeDimension, 2)), 0)))
    assert_close(model.eval(np.ones((1, 5, 2), "f")), [[[5, 5]]])


def test_recurrence_whose_axes_only_its_placeholder_told():
    axes = (C.Axis.default_batch_axis(), C.Axis("steps"))
    state = C.placeholder(1, axes)
    count = C.sequence.past_value(state) + 1
    count.replace_placeholders({state: count.output})
    assert C.load_model(saved(count)).dynamic_axes == axes


def test_deep_graph_in_both_formats(tmp_path):
    model = C.input_variable(1)
    for _ in range(2 * sys.getrecursionlimit()):
        model = C.negate(model)
    C.debugging.save_as_legacy_model(C.load_model(saved(model)), tmp_path / "deep")
    assert len(C.load_model(tmp_path / "deep").find_all_with_name("")) == 2 * sys.getrecursionlimit() + 2


def test_layout_for_large_models(monkeypatch):
    monkeypatch.setattr(dictionary, "MESSAGE_LIMIT", 1000)
    model = GRAPHS["mlp"]()
    assert saved(model).startswith(dictionary.MAGIC)
    assert_close(sample_outputs(C.load_model(saved(model))), sample_outputs(model))


def test_failed_save_leaves_the_earlier_file(tmp_path):
    (tmp_path / "net").write_bytes(b"earlier")
    with pytest.raises(ValueError, match="no value until its shape is known"):
        C.layers.Dense(3).save(tmp_path / "net")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_restore_takes_the_random_stream():
    def build(seed):
        x = C.input_variable(50, needs_gradient=True)
        return C.layers.Dropout(0.5, seed=seed)(x)

    def mask(model):
        return model.grad({model.arguments[0]: noise(1, 50)})

    model, other = build(1), build(2)
    mask(model)
    other.restore(saved(model))
    assert_close(mask(other), mask(model))


def test_restore_from_another_model_changes_nothing(tmp_path):
    def build(width, init):
        return C.layers.Dense(2, init=init)(C.layers.Dense(3, init=init)(C.input_variable(width)))

    model = build(4, 1)
    assert [C.cntk_py.are_equivalent(model, build(width, 2)) for width in (4, 5)] == [True, False]
    build(5, 2).save(tmp_path / "wider.model")
    with pytest.raises(ValueError, match=r"wider\.model.*\[5 x 3\].*\[4 x 3\]"):
        model.restore(tmp_path / "wider.model")
    assert {float(parameter.value.max()) for parameter in model.parameters} == {0, 1}


@pytest.mark.parametrize("name", ["bidirectional.v1", "version_12.v1"])
def test_restore_from_v1(name):
    model = C.load_model(FILES[name])
    before = sample_outputs(model)
    for parameter in model.parameters:
        parameter.value = 0 * parameter.value
    model.restore(FILES[name])
    assert_close(sample_outputs(model), before)


def with_user_function(**changes):
    content = dictionary.read_dictionary(saved(-C.user_function(Serialized(C.input_variable(1), 3))))
    content["primitive_functions"][0]["user_defined_state"].update(changes)
    file = io.BytesIO()
    dictionary.write_dictionary(file, content)
    return file.getvalue()


def test_user_function_loads_through_its_class_or_a_callback(monkeypatch):
    assert_close(C.load_model(with_user_function()).eval([[2]]), [[-6]])
    monkeypatch.setattr(function_module, "_factories", {})
    C.Function.register_udf_deserialize_callback("other", lambda inputs, name, state: Serialized(inputs[0], 5))
    assert_close(C.load_model(with_user_function(op_name="other", module="absent")).eval([[2]]), [[-10]])


def test_loading_imports_nothing_and_calls_only_user_functions(tmp_path, monkeypatch):
    (tmp_path / "uninvited.py").write_text("class Serialized: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"uninvited\.Serialized"):
        C.load_model(with_user_function(module="uninvited"))
    assert "uninvited" not in sys.modules
    with pytest.raises(ValueError, match=r"io\.BytesIO"):
        C.load_model(with_user_function(module="io", **{"class": "BytesIO"}))

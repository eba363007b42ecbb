"""Files that are damaged, or were saved in another way."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recntk.models import open_model
from tests.ell.writing import Map, convnet, featurizer, layout, record, spotter

STRANGERS = [
    None,
    "",
    "x",
    "9.output",
    [],
    {},
    [[1], 2],
    -1,
    0,
    1,
    7,
    0.5,
    2**27,
    2**70,
    float("nan"),
    True,
    [2**27] * 3,
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("ell") / "model.ell"


@pytest.fixture(scope="module")
def texts(file):
    return [write(file).read_text() for write in (convnet, featurizer, spotter)]


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_a_changed_value_gives_a_model_or_an_error_that_names_the_file(file, texts, dice):
    root = json.loads(re.sub(r'"activation(?=": {\s*"_type": "Sigmoid)', '"activation2', dice.choice(texts)))
    places = [(root, key) for key in root]
    for holder, key in places:
        if isinstance(inner := holder[key], dict | list) and "values" not in str(key):
            places += [(inner, own) for own in (inner if isinstance(inner, dict) else range(len(inner)))]
    holder, key = dice.choice(places)
    holder[key] = dice.choice(STRANGERS)
    if dice.random() < 0.2:
        del holder[key]
    file.write_text(json.dumps(root).replace("activation2", "activation"))
    try:
        assert open_model(file).spec.inputs
    except ValueError as error:
        assert str(error).startswith(f"Cannot read '{file}': ")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:900], r"cut off or is not JSON.*line \d+"),
        (lambda text: "", "cut off"),
        (lambda text: "[" * 100_000, "malformed"),
        (lambda text: "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda text: text.replace("BiasLayerNode", "ForestNode"), r"not supported: 'ForestNode' \(1\)"),
        (lambda text: text.replace('"receptiveField": 3', '"receptiveField": 5'), "node 1002 .* 162 numbers where"),
        (lambda text: text.replace('"1002.output"', '"1009.output"'), "node 1003 .* no node before it gives 1009"),
    ],
)
def test_the_cause_is_named(file, texts, change, message):
    file.write_text(change(texts[0]))
    with pytest.raises(ValueError, match=message):
        open_model(file)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("BufferNode<float>", {"windowSize": 2**28}),
        ("DelayNode<float>", {"windowSize": 2**28}),
        ("FFTNode<float>", {"fftSize": 2**28}),
        ("DCTNode<float>", {"numFilters": 2**28}),
        ("MelFilterBankNode<float>", {"filters": record("MelFilterBank", numFilters=2**28, fftSize=4, rate=8)}),
        ("ReinterpretLayoutNode<float>", {"outputLayout": layout(2**20, 2**20)}),
    ],
)
def test_sizes_are_checked_before_memory_is_taken(file, kind, fields):
    net = Map(4)
    net.add(kind, input=net.input, **fields)
    with pytest.raises(ValueError, match=r"node 1001 .* must be from 0 to"):
        open_model(net.save(file))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_has_saved(file, texts, encoding):
    file.write_text(texts[0], encoding, newline="\r\n")
    assert open_model(file).spec.outputs[0].shape == (5,)

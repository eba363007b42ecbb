"""Damage to what we saved is found, and files that other programs saved or changed still open."""

import io
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cntk as C
from cntk._base import source
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from cntk._formats.v2.schema import dictionary_class
from recntk.models import open_model, to_onnx
from tests.helpers import noise

WEIGHTS = noise(40, 30)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def linear():
    return C.times(C.input_variable(40, name="x"), C.parameter(init=WEIGHTS))


def save_with_tail(model, path):
    model.save(path)
    content = read_dictionary(path)
    with open(path, "wb") as file:
        write_dictionary(file, content, 100)


SAVERS = {
    "v2": lambda model, path: model.save(path),
    "v2 beyond 2 GB": save_with_tail,
    "v1": C.debugging.save_as_legacy_model,
    "onnx": lambda model, path: model.save(path, C.ModelFormat.ONNX),
    "external": lambda model, path: model.save(path, C.ModelFormat.ONNX, True),
}


def flip_a_bit_of(array):
    (path,) = (path for path in Path().iterdir() if array.tobytes() in path.read_bytes())
    data = bytearray(path.read_bytes())
    data[data.index(array.tobytes()) + array.nbytes // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("kind", SAVERS)
def test_one_changed_bit_of_a_weight_is_refused(kind):
    SAVERS[kind](linear(), "net")
    np.testing.assert_array_equal(C.load_model("net").parameters[0].value, WEIGHTS)
    flip_a_bit_of(WEIGHTS)
    for read in (C.load_model, linear().restore, to_onnx, open_model):
        with pytest.raises(ValueError, match=r"'net'.* damaged.*checksum"):
            read(Path("net"))


@pytest.mark.parametrize("kind", ["v2 beyond 2 GB", "v1"])
def test_file_without_its_checksum_opens(kind):
    SAVERS[kind](linear(), "net")
    bare = Path("net").read_bytes()[: -source.LENGTH]
    np.testing.assert_array_equal(C.load_model(bare).parameters[0].value, WEIGHTS)


def test_damaged_state_of_a_checkpoint_is_refused():
    model = linear()
    trainer = C.Trainer(model, C.reduce_sum(model), [C.sgd(model.parameters, 0.1)])
    trainer.save_checkpoint("run", {"table": noise(50)})
    assert trainer.restore_from_checkpoint("run").keys() == {"table"}
    flip_a_bit_of(noise(50))
    with pytest.raises(ValueError, match=r"run\.ckp.*checksum"):
        trainer.restore_from_checkpoint("run")


@pytest.mark.parametrize(("kind", "message"), [("v2", dictionary_class()), ("onnx", onnx.ModelProto)])
def test_file_that_another_program_changed_opens_though_it_kept_the_entry(kind, message):
    SAVERS[kind](linear(), "net")
    changed = Path("net").read_bytes().replace(WEIGHTS.tobytes(), (-WEIGHTS).tobytes())
    rewritten = message.FromString(changed).SerializeToString()
    assert source.KEY.encode() in rewritten
    np.testing.assert_array_equal(C.load_model(rewritten).parameters[0].value, -WEIGHTS)


def test_checksum_is_the_documented_one():
    linear().save("net")
    data = Path("net").read_bytes()
    assert data[-25:] == b"%08x\n\x0frecntk.checksum" % zlib.crc32(data[:-25])
    assert source.KEY not in read_dictionary(data)


def test_weights_that_change_during_a_save_give_a_file_that_opens():
    weights = noise(300, 1000)

    class Meddling(io.BytesIO):
        def write(self, data):
            weights[:] += 1
            return super().write(data)

    write_dictionary(file := Meddling(), {"w": weights})
    assert read_dictionary(file.getvalue())["w"].shape == weights.shape


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(1, 255))
def test_changed_byte_anywhere_is_refused_or_changes_no_value(place, change):
    content = {"name": "größe", "rate": 0.5, "w": noise(7), "list": [1, True]}
    write_dictionary(file := io.BytesIO(), content)
    data = bytearray(file.getvalue())
    data[place % len(data)] ^= change
    try:
        found = read_dictionary(data)
    except ValueError:
        return
    np.testing.assert_equal({key: found[key] for key in content}, content)

import io

import numpy as np
import pytest

import cntk as C
from cntk._base import protobuf
from cntk._base.axes import ALL, BATCH, NEW_LEADING, Axis
from cntk._base.dictionary import Float32, NDShape, SizeT
from cntk._formats.v2.dictionary import MAGIC, MAX_NESTING, read_dictionary, write_dictionary
from tests.helpers import noise


def written(content, limit=None):
    file = io.BytesIO()
    write_dictionary(file, content, limit)
    return file.getvalue()


SCALARS = [None, False, True, 0, -7, SizeT(0), SizeT(2**64 - 1), Float32(0.1), 0.1, "", "größe"]


@pytest.mark.parametrize(
    "value", [*SCALARS, NDShape(), NDShape((-1, 2, -3)), Axis(-2), Axis("words"), BATCH, ALL, NEW_LEADING, [], {}]
)
def test_value_keeps_its_type(value):
    found = read_dictionary(written({"key": [{"inner": value}]}))["key"][0]["inner"]
    assert (type(found), found) == (type(value), value)


@pytest.mark.parametrize("limit", [None, 100])
def test_arrays_in_both_layouts(limit):
    dtypes = (np.float32, np.float64, np.float16, np.int8, np.int16)
    arrays = [(100 * noise(3, 5)).astype(dtype).T for dtype in dtypes] + [np.array(2, "f"), np.empty((0, 2), "f")]
    data = written({"b": arrays[:2], "a": arrays[2:]}, limit)
    assert data.startswith(MAGIC) == (limit is not None)
    content = read_dictionary(data)
    for found, array in zip(content["b"] + content["a"], arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.writeable


def test_large_arrays_are_read_past_protobuf_with_the_same_outcome(monkeypatch):
    content = {"a": [noise(40), 1.5, {"b": noise(3, 9).astype(np.float16)}], "c": "text" * 9, "d": np.int8([7] * 30)}
    write_dictionary(file := io.BytesIO(), content)
    whole, random = file.getvalue().replace(b"checksum", b"nonesuch"), np.random.RandomState(0)

    def outcome(data, large):
        monkeypatch.setattr(protobuf, "_LARGE", large)
        try:
            with np.errstate(over="ignore"):
                return repr(read_dictionary(data))
        except ValueError as error:
            return str(error)

    assert outcome(whole, 16) == repr({**content, "recntk.nonesuch": whole[-25:-17].decode()})
    assert read_dictionary(whole)["a"][0].flags.writeable
    for at in range(len(whole)):
        for data in whole[:at], whole[:at] + random.bytes(1) + whole[at + 1 :]:
            assert outcome(data, 16) == outcome(data, 2**16)


def test_array_that_the_file_is_too_short_for_is_not_allocated():
    with pytest.raises(ValueError, match="needs 4000 bytes and 3999 are left"):
        read_dictionary(written({"w": noise(1000)}, 100).partition(noise(1000).tobytes())[0] + bytes(3999))


def test_whatever_nesting_can_be_written_can_be_read():
    content = {"array": noise(1)[0]}
    for _ in range(MAX_NESTING - 1):
        content = {"inner": content}
    assert read_dictionary(written(content)) == content
    with pytest.raises(ValueError, match="depth of 30"):
        written({"inner": content})


@pytest.mark.parametrize("content", [{"key": object()}, {1: 2}])
def test_foreign_values_are_refused(content):
    with pytest.raises(TypeError, match="saved"):
        written(content)


def test_names_that_are_not_utf8_stay_distinct():
    data = written({"a1": "b1", "a2": "\ufeff"}).replace(b"recntk.checksum", b"recntk.whatever")
    content = read_dictionary(data.replace(b"a1", b"a\xe9").replace(b"a2", b"a\xe8").replace(b"b1", b"\xff1"))
    assert (content[r"a\xe9"], content[r"a\xe8"]) == (r"\xff1", "\ufeff")


def test_native_dictionary(tmp_path):
    C.cntk_py.Dictionary(rate=C.cntk_py.DictionaryValue(0.5)).save(tmp_path / "state")
    assert C.cntk_py.Dictionary.load(tmp_path / "state") == {"rate": 0.5}

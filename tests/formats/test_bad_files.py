import gzip
import io
import tracemalloc

import pytest

import cntk as C
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from tests.formats.mutations import damaged_bytes, damaged_dictionary, refusals
from tests.formats.stored import FILES

V1, V2 = FILES["mlp.v1"], FILES["mlp.v2"]


def written(content):
    file = io.BytesIO()
    write_dictionary(file, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (V1[:900], "cut short"),
        (V2[:900], "cut short"),
        (V2.replace(b"\n", b"\r\n"), "damaged"),
        (gzip.compress(V2, mtime=0), "compressed"),
        (b"<!DOCTYPE html><html>Not found</html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"command = train:test\n", "BrainScript configuration"),
        (bytes(range(3, 99)), "not a CNTK model"),
        (written({"Learners": []}), "trainer's state"),
        (written({**read_dictionary(V2), "version": 4}), "version 4"),
        (b"ktnc\xff\xff\xff\x7f", "2147483647 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_file_and_the_cause(content, cause, tmp_path):
    (tmp_path / "download.bin").write_bytes(content)
    with pytest.raises(ValueError, match=rf"download\.bin.*{cause}"):
        C.load_model(tmp_path / "download.bin")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(ValueError, match=r"absent.*no such file"):
        C.load_model(tmp_path / "absent")
    with pytest.raises(ValueError, match="folder"):
        C.load_model(tmp_path)


def test_block_that_contains_itself():
    content = read_dictionary(V2)
    block = next(record for record in content["primitive_functions"] if record["uid"] == content["root"])
    block["block_function_composite"]["root"] = block["uid"]
    with pytest.raises(ValueError, match="contains itself"):
        C.load_model(written(content))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, damaged_bytes) for name in ("version_4.v1", "version_31.v1", "windows.v1", "windows.v2", "mlp.v2")),
        *((name, damaged_dictionary) for name in ("batch_norm_convnet.v2", "later_shaping.v2", "mlp.v2")),
    ],
)
def test_damaged_file_loads_or_is_refused_without_a_large_allocation(name, damage):
    refusals(name, damage, 1)
    tracemalloc.start()
    try:
        assert refusals(name, damage, 40) > 10
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()

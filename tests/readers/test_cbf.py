import struct

import numpy as np
import pytest

from cntk._native import scalar_loops
from cntk.io import CBFDeserializer, MinibatchSource, StreamDef
from recntk.cli import main
from tests.readers.helpers import count_refusals, put, read_all, text

TEXT = "".join(f"{i // 3} |x {i} -1.5" + f" |y {i % 7}:2 7:1" * (i % 3 < 2) + " |e\n" for i in range(20))


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["data", *map(str, arguments)])
    output = capsys.readouterr()
    return ended.value.code, output.out + output.err


@pytest.fixture
def binary(tmp_path, capsys):
    assert run(capsys, "convert", put(tmp_path / "a.ctf", TEXT), tmp_path / "a.cbf")[0] == 0
    return tmp_path / "a.cbf"


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_converted_file_gives_the_minibatches_of_its_text(binary, monkeypatch, is_compiled):
    wanted = read_all(text(binary.with_suffix(".ctf"), x=2, y=-8, e=-1), randomize=True)
    monkeypatch.setattr(
        scalar_loops.Loop, "suited_to", lambda loop, _: loop.compiled if is_compiled else loop.interpreted
    )
    assert read_all(CBFDeserializer(binary), randomize=True) == wanted


def test_a_file_of_doubles_written_by_hand(tmp_path):
    dense = struct.pack("<I4d", 2, 1, 2, 3, 4)
    sparse = struct.pack("<II2d2i2i", 2, 2, 0.5, 8, 2, 0, 0, 2)
    body = b"nib_ktnc" + struct.pack("<II", 1, 2) + dense + sparse
    streams = struct.pack("<BI1sBI", 0, 1, b"d", 1, 2) + struct.pack("<BI1sBI", 1, 1, b"s", 1, 3)
    header = b"nib_ktnc" + struct.pack("<II", 1, 2) + streams + struct.pack("<qIIq", 12, 1, 2, len(body))
    found = read_all(CBFDeserializer(put(tmp_path / "a.cbf", body + header), {"renamed": StreamDef("s")}))
    assert found == {"d": [[[1, 2], [3, 4]]], "renamed": [[[0, 0, 0], [8, 0, 0.5]]]}


def test_wrong_formats_and_streams_are_named(binary):
    with pytest.raises(ValueError, match=r"a\.ctf is not a CBF file"):
        read_all(CBFDeserializer(binary.with_suffix(".ctf")))
    with pytest.raises(ValueError, match=r"a\.cbf is a CBF file"):
        read_all(text(binary, x=2))
    with pytest.raises(ValueError, match=r"no stream 'z'; it has \['e', 'x', 'y'\]"):
        read_all(CBFDeserializer(binary, {"labels": StreamDef("z")}))


def test_a_damaged_file_is_read_or_named_without_a_large_allocation(binary, monkeypatch):
    def read(_):
        MinibatchSource(CBFDeserializer(binary), max_sweeps=1).next_minibatch(100)

    read(0)
    monkeypatch.setattr(scalar_loops.Loop, "suited_to", lambda loop, _: loop.interpreted)
    assert count_refusals(binary, 400, 2, read) > 200


@pytest.mark.parametrize("suffix", [".ctf", ".cbf"])
def test_check_sums_up_the_streams(binary, capsys, suffix):
    code, output = run(capsys, "check", binary.with_suffix(suffix))
    rows = [line.split() for line in output.splitlines()]
    assert code == 0
    assert "7 sequences in 1 chunk" in output
    assert ["x", "dense", "2", "20", "3", "-1.5", "19", "4"] in rows
    assert ["y", "sparse", "8", "14", "2", "1", "2", "1.5"] in rows


def test_declared_streams_set_shapes_and_leave_others_out(binary, capsys):
    assert run(capsys, "convert", binary.with_suffix(".ctf"), binary, "-s", "y:50:sparse")[0] == 0
    assert {name: np.shape(own[0]) for name, own in read_all(CBFDeserializer(binary)).items()} == {"y": (2, 50)}
    assert run(capsys, "check", binary.with_suffix(".ctf"), "-s", "y")[0] == 2


def test_a_failed_conversion_names_the_line_and_keeps_the_old_file(binary, capsys):
    before, source = binary.read_bytes(), put(binary.with_suffix(".ctf"), TEXT.replace("|x 4 ", "|x 4 4 "))
    code, output = run(capsys, "convert", source, binary)
    assert (code, binary.read_bytes()) == (1, before)
    assert "a.ctf, line 5: the stream 'x' has 3 values, but its shape is 2" in output
    assert run(capsys, "convert", source, source)[0] == 1

import struct

import numpy as np
import pytest

from cntk._readers import htk, mlf
from cntk.io import HTKFeatureDeserializer, HTKMLFBinaryDeserializer, HTKMLFDeserializer, MinibatchSource, StreamDef
from tests.readers.helpers import count_refusals, feature_file, put, read_all, text

FRAMES = [[1, -1], [2, -2], [3, -3], [4, -4], [5, -5]]
A, B, C = np.eye(3).tolist()
FILES = {
    "all.htk": feature_file(FRAMES),
    "a.scp": "one.mfc=.../all.htk[0,2]\ntwo.mfc=.../all.htk[3,4]\n",
    "a.mlf": '#!MLF!#\n"*/two.lab"\n0 200000 c -1.5 word\n.\n"one.lab"\n0 200000 a\n200000 300000 b\n.\n',
    "states": "a\nb\nc\n",
    "binary.mlf": b"MLF" + struct.pack("<HH3sI5HH3sI3H", 2, 3, b"one", 3, 2, 0, 2, 1, 1, 3, b"two", 2, 1, 2, 2),
}
WANTED = {"x": [FRAMES[:3], FRAMES[3:]], "y": [[A, A, B], [C, C]]}


def speech(folder, changed=None, shape=2, boundaries=False, **options):
    for name, content in (FILES | (changed or {})).items():
        put(folder / name, content)
    return [
        HTKFeatureDeserializer({"x": StreamDef(shape=shape, scp=folder / "a.scp", **options)}),
        HTKMLFDeserializer(folder / "states", {"y": StreamDef(shape=3, mlf=folder / "a.mlf")}, boundaries),
    ]


def binary_labels(folder):
    return HTKMLFBinaryDeserializer({"y": StreamDef(shape=3, mlf=folder / "binary.mlf")})


def all_text(change):
    return {name: change(content) for name, content in FILES.items() if isinstance(content, str)}


SPELLINGS = {
    "clean": {},
    "crlf and bom": all_text(lambda content: "\ufeff" + content.replace("\n", "\r\n")),
    "utf-16": all_text(lambda content: content.encode("utf-16")),
    "blank lines": all_text(lambda content: "\n" + content.replace("\n", " \n\n")),
    "no last newline": all_text(str.rstrip),
    "backslashes": all_text(lambda content: content.replace("/", "\\")),
    "little-endian": {"all.htk": feature_file(FRAMES, "<")},
    "whole files": {
        "one.htk": feature_file(FRAMES[:3]),
        "2.htk": feature_file(FRAMES[3:]),
        "a.scp": ".../one.htk\ntwo.mfc=.../2.htk\n",
    },
    "compressed": {
        "all.htk": struct.pack(">iihh4f", 9, 100000, 4, 0o2006, 2, 4, 1, 0)
        + (np.array(FRAMES) * [2, 4] - [1, 0]).astype(">i2").tobytes()
    },
    "times in frames": {"a.mlf": FILES["a.mlf"].replace("00000", "")},
    "labels without length": {"a.mlf": FILES["a.mlf"].replace("300000 b", "300000 b\n300000 300000 a")},
    "files one after the other": {"a.mlf": FILES["a.mlf"].replace('"one', '#!MLF!#\n"one')},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_everyday_spellings_read_like_the_clean_files(tmp_path, spelling):
    assert read_all(speech(tmp_path, SPELLINGS[spelling])) == WANTED


def test_small_blocks_and_chunks_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(htk, "CHUNK_FRAMES", 2)
    monkeypatch.setattr(mlf, "BLOCK_BYTES", 9)
    monkeypatch.setattr(mlf, "_CHUNK_BYTES", 9)
    assert read_all(speech(tmp_path)) == WANTED


def test_binary_labels_and_several_files(tmp_path):
    features, _ = speech(tmp_path)
    assert read_all([features, binary_labels(tmp_path)]) == WANTED
    parts = ['#!MLF!#\n"one.lab"\n0 2 a 0\n2 3 b 1\n.\n', '#!MLF!#\n"two.lab"\n0 2 c 2\n.\n']
    paths = [put(tmp_path / f"{number}.mlf", part) for number, part in enumerate(parts)]
    assert read_all([features, HTKMLFDeserializer("", {"y": StreamDef(shape=3, mlf=paths)})]) == WANTED


def test_context_repeats_the_edges_of_each_utterance(tmp_path):
    assert read_all(speech(tmp_path, context=(1, 0)))["x"][1] == [[4, -4, 4, -4], [4, -4, 5, -5]]
    assert read_all(speech(tmp_path, shape=6))["x"][0][2] == [2, -2, 3, -3, 3, -3]


def test_frame_mode_keeps_frames_context_and_labels_together(tmp_path):
    speakers = text(put(tmp_path / "s.ctf", "two |s 2\none |s 1\n"), s=1)
    found = read_all([*speech(tmp_path, context=(0, 1)), speakers], frame_mode=True, randomize=True)
    rows = [(x[0][0], x[0][2], y[0].index(1), s[0][0]) for x, y, s in zip(*map(found.get, "xys"), strict=True)]
    assert rows != sorted(rows) == [(1, 2, 0, 1), (2, 3, 0, 1), (3, 3, 1, 1), (4, 5, 2, 2), (5, 5, 2, 2)]


def test_broadcast_and_phone_boundaries(tmp_path):
    vectors = put(tmp_path / "v.scp", "one=.../all.htk[4,4]\ntwo=.../all.htk[0,0]\n")
    extra = HTKFeatureDeserializer({"v": StreamDef(shape=2, scp=vectors, broadcast=True)})
    found = read_all([*speech(tmp_path, boundaries=True), extra])
    assert found["v"] == [[[5, -5]] * 3, [[1, -1]] * 2]
    assert found["y"][0] == [[2, 0, 0], A, [0, 2, 0]]


def test_utterances_that_share_a_name_are_all_read_unless_their_labels_are_unclear(tmp_path):
    twice = speech(tmp_path, {"a.scp": FILES["a.scp"] * 2})
    assert read_all(twice) == {name: sequences * 2 for name, sequences in WANTED.items()}
    namesakes = speech(tmp_path, {"a.scp": FILES["a.scp"] + "one=.../all.htk[0,0]"})
    assert read_all(namesakes[0])["x"] == [*WANTED["x"], FRAMES[:1]]
    with pytest.raises(ValueError, match="line 3: the name 'one' stands for other frames in line 1"):
        read_all(namesakes)
    assert read_all(namesakes, max_errors=1, trace_level=0)["x"] == [FRAMES[3:]]


def test_skipped_utterances_are_reported(tmp_path):
    with pytest.warns(UserWarning, match="line 1: 3 frames exceed max_sequence_length=2"):
        assert read_all(speech(tmp_path, max_sequence_length=2))["x"] == [FRAMES[3:]]
    faulty = speech(tmp_path, {"a.mlf": FILES["a.mlf"].replace(" b\n", " d\n")})
    for frame_mode, wanted in ((False, [FRAMES[3:]]), (True, [[frame] for frame in FRAMES[3:]])):
        with pytest.warns(UserWarning, match="line 7.*skipped"):
            assert read_all(faulty, max_errors=1, frame_mode=frame_mode)["x"] == wanted


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.scp", "[3,4]", "[3,5]", r"a\.scp, line 2: .*all\.htk has 5 frames"),
        ("a.scp", "[3,4]", "[3,4000000000]", r"a\.scp, line 2: .*all\.htk has 5 frames"),
        ("a.scp", "[3,4]", "[4,3]", r"a\.scp, line 2: expected"),
        ("a.scp", "all.htk[3", "gone.htk[3", r"a\.scp, line 2: .*gone\.htk"),
        ("a.mlf", "#!MLF!#", "", r"a\.mlf, line 1: .*#!MLF!#"),
        ("a.mlf", " b\n", " d\n", r"a\.mlf, line 7: the state 'd' is not in .*states"),
        ("a.mlf", "0 200000 a", "0 100000 a", r"a\.mlf, line 7: the label begins at frame 2, but 1 is next"),
        ("a.mlf", "0 200000 a", "a", r"a\.mlf, line 6: expected"),
        ("a.mlf", "300000", "3e15", r"a\.mlf, line 7: expected"),
        ("a.mlf", "b\n.\n", "b\n", r"a\.mlf, line 5: the last utterance does not end"),
        ("a.mlf", '"one.lab"', "one.lab", r"a\.mlf, line 5: expected a name in quotes"),
        ("states", "c\n", "c\na\n", r"states, line 4: the state 'a' is listed twice"),
        ("states", "c\n", "z\nc\n", r"a\.mlf, line 3: the state has number 3, but the shape is 3"),
    ],
)
def test_a_mistake_gives_file_line_and_cause(tmp_path, name, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_all(speech(tmp_path, {name: FILES[name].replace(old, new)}))


def test_wrong_width_and_too_few_labels_are_refused(tmp_path):
    with pytest.raises(ValueError, match="has 2 values a frame, but the stream 'x' has shape 4"):
        read_all(speech(tmp_path, shape=4))
    with pytest.raises(ValueError, match=r"'one' has 3 frames in .*a\.scp but only 2 in .*a\.mlf"):
        read_all(speech(tmp_path, {"a.mlf": FILES["a.mlf"].replace("200000 300000 b\n", "")}), frame_mode=True)


@pytest.mark.parametrize("name", ["all.htk", "a.scp", "a.mlf", "binary.mlf"])
def test_a_damaged_file_is_read_or_named_without_a_large_allocation(tmp_path, name):
    features, labels = speech(tmp_path)
    deserializers = [features, binary_labels(tmp_path) if name == "binary.mlf" else labels]

    def read(number):
        MinibatchSource(deserializers, frame_mode=number % 2, randomize=False, trace_level=0).next_minibatch(5)

    assert count_refusals(tmp_path / name, 150, 3, read) > 30

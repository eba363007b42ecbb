"""The readers of configurations, and the action `write`."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cntk as C
from cntk._base.text import DataError
from cntk._values.layout import Layout
from recntk.brainscript.config import Config
from recntk.brainscript.readers.epochs import Reader, packed_size
from tests.brainscript.running import CLASSES, X, lay_out, runner, weights
from tests.readers.helpers import feature_file

UCI = "readerType=UCIFastReader; file=t.txt; x=[start=1; dim=2]; y=[dim=1; labelDim=2; labelMappingFile=names.txt]"
HTK = "readerType=HTKMLFReader; x=[dim=2; scpFile=a.scp]; randomize=none"


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lay_out()
    return runner(capsys)


def read(block, size, shape=2, samples=0):
    x = C.sequence.input_variable(shape, name="x")
    reader = Reader(Config.from_arguments([f"r=[{block}]"]).block("r"), [x], "train")
    return [minibatch.columns[x] for minibatch in reader.epoch(0, samples, size)]


def speech(lengths):
    for at, frames in enumerate(np.split(X, np.cumsum(lengths))[:-1]):
        Path(f"{at}.htk").write_bytes(feature_file(frames))
    Path("a.scp").write_text("".join(f"{at}.htk\n" for at in range(len(lengths))))


def test_a_table_trains_like_the_same_text(run):
    lines = [f"{'ba'[label]};{x[0]};{x[1]}\r\n\r\n".replace(".", ",") for label, x in zip(CLASSES, X, strict=True)]
    Path("t.txt").write_text("".join(lines), "utf-16")
    table = f'reader={{{UCI}; customDelimiter=";"; customDecimalPoint=","}}'
    run(table, "command=names", "names={action=createLabelMap; section=train}")
    assert Path("names.txt").read_text().split() == list(dict.fromkeys("ba"[label] for label in CLASSES))
    Path("names.txt").write_text("b\na\n")
    run(table, "modelPath=table/net")
    run()
    assert np.allclose(weights("table/net"), weights(), atol=1e-6)


@pytest.mark.parametrize(
    "line, message", [("a 1", "3 columns are needed"), ("a 1 x", "could not convert"), ("c 1 2", "the label 'c'")]
)
def test_a_mistake_in_a_table_has_its_line(run, line, message):
    Path("t.txt").write_text(f"a 1 2\n\n{line}\n")
    Path("names.txt").write_text("a\nb\n")
    assert f"t.txt, line 3: {message}" in run(f"reader={{{UCI}}}", status=1)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("12.-ex \t\n", max_size=16))
def test_any_table_is_read_or_refused(text):
    Path("t.txt").write_text("0 1 2\n" + text)
    with contextlib.suppress(DataError):
        (column,) = read(UCI + "; randomize=none", 99)
        rows = [line.split()[1:3] for line in ("0 1 2\n" + text).split("\n") if line.split()]
        assert np.array_equal(column.rows, np.float32(rows))


def test_speech_comes_as_frames_utterances_or_lanes():
    speech([5, 3, 4])
    assert [len(column.rows) for column in read(HTK, 5)] == [5, 5, 2]
    assert [len(column.rows) for column in read(HTK + "; miniBatchMode=full", 5)] == [5, 5]
    whole = HTK + "; frameMode=false; nbrUttsInEachRecurrentIter=2"
    assert [column.layout.lengths.tolist() for column in read(whole, 1)] == [[5, 3], [4]]
    assert [column.layout.lengths.tolist() for column in read(whole, 8)] == [[5, 3, 4]]
    first, second = read(whole + "; truncated=true", 4)
    assert np.array_equal(first.rows, X[[0, 1, 2, 3, 5, 6, 7, 8]]) and not second.layout.starts.any()


def test_images_without_a_transpose_keep_their_channels_together():
    Path("a.ppm").write_text("P3 2 1 255  1 2 3  4 5 6 ")
    Path("map.txt").write_text("a.ppm\t0\n")
    block = "readerType=ImageReader; file=map.txt; y=[labelDim=1]; x=[width=2; height=1; channels=3; mbFormat="
    assert read(block + "nhwc]", 1, 6)[0].rows.tolist() == [[3, 2, 1, 6, 5, 4]]
    assert read(block + "nchw]", 1, 6)[0].rows.tolist() == [[3, 6, 2, 5, 1, 4]]


def test_a_test_in_pieces_gives_the_figures_of_the_whole(run, monkeypatch):
    whole = run("command=train:test").partition("Final Results")[2]
    monkeypatch.setattr("recntk.brainscript.evaluation._PIECE", (7, 1))
    figures = [re.findall(r"[\d.]+", text) for text in (whole, run("command=test").partition("Final Results")[2])]
    assert np.allclose(*(np.float64(numbers[:7]) for numbers in figures))


def test_sequences_are_packed_into_the_first_lane_with_room():
    assert [packed_size(Layout(lengths)) for lengths in ([2, 2], [2, 5, 3, 4, 1], [3, 5, 3])] == [4, 15, 15]


@pytest.mark.parametrize(
    "options, expected",
    [
        ("", "1.000000 2.000000\n4.000000 3.000000\n0.000000 0.000000\n"),
        ("format={type=category; labelMappingFile=names.txt; transpose=false}", "b a\nb\n"),
        (
            r'writeSequenceKey; format={sequencePrologue="%k|%s\s"; sampleSeparator=/; precisionFormat=.0; epilogue=!}',
            "7|x 1 2/4 3\n9|x 0 0\n!",
        ),
    ],
)
def test_formats(run, options, expected):
    Path("data.ctf").write_text("7 |x 1 2 |y 0 1\n7 |x 4 3 |y 0 1\n9 |x -0 0 |y 0 1\n")
    Path("names.txt").write_text("a\nb\n")
    run("command=write", f"write=[BrainScriptNetworkBuilder={{x = Input {{2}}}}; outputNodeNames=x; {options}]")
    assert Path("out/scores.x").read_text() == expected


def test_utterances_are_written_as_htk_files(run):
    speech([5, 3])
    Path("out.scp").write_text("o/0.htk\no/1.htk\n")
    network = "BrainScriptNetworkBuilder={x = Input {2} ; z = x + x ; outputNodes = (z)}"
    run(
        "command=w",
        f"w={{action=write; {network}; reader=[{HTK}]; writer=[writerType=HTKMLFWriter; z=[file=out.scp]]}}",
    )
    Path("a.scp").write_text("o/0.htk\no/1.htk\n")
    assert np.array_equal(read(HTK, 99)[0].rows, 2 * X[:8])

import gzip

import numpy as np
import pytest

from cntk._native import scalar_loops
from cntk._readers import ctf_index, ctf_loops
from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, sequence_to_cntk_text_format
from tests.readers.helpers import lists, mutations, put, read_all, text

CLEAN = "0 |x 1 2 |y 0:1 2:0.5\n0 |x 3 4\n1 |y 1:1 |x 5 6\n"
WANTED = {"x": [[[1, 2], [3, 4]], [[5, 6]]], "y": [[[1, 0, 0.5]], [[0, 1, 0]]]}
SPELLINGS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "no last newline": CLEAN.rstrip(),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\t\n"),
    "tabs and indents": "  " + CLEAN.replace(" ", "\t").replace("\n", " \n  "),
    "tight bars": CLEAN.replace(" |", "|"),
    "comments": "|# 5 |# head\n" + CLEAN.replace("|x", "|# caf\xe9 1:2 |x") + "1 |# tail",
    "other streams": CLEAN.replace("|x", "|xx any thing |x"),
    "id left out": CLEAN.replace("0 |x 3", "|x 3"),
    "leading zeros": CLEAN.replace("0 |x 3", "000 |x 3"),
}


@pytest.fixture(params=["interpreted", "compiled"])
def either_form(request, monkeypatch):
    form = {"interpreted": lambda loop, _: loop.interpreted, "compiled": lambda loop, _: loop.compiled}
    monkeypatch.setattr(scalar_loops.Loop, "suited_to", form[request.param])


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_everyday_spellings_read_like_the_clean_file(tmp_path, spelling):
    assert read_all(text(put(tmp_path / "a.ctf", SPELLINGS[spelling]), x=2, y=-3)) == WANTED


@pytest.mark.usefixtures("either_form")
def test_numbers_agree_with_python(tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=300) * 10.0 ** random.integers(-30, 30, 300)
    words = [form % value for value in values for form in ("%r", "%.3f", "%+.8E")]
    words = [word.removeprefix("np.float64(").rstrip(")") for word in words]
    words += [*map(str, random.integers(10 ** random.integers(1, 6, 200))), "007", "1", "22", "3"]
    words += [".5", "-.5", "5.", "1.e2", "1e+006", "-0", "0e999", "1e-999", "0." + "3" * 400]
    (found,) = read_all(text(put(tmp_path / "a.ctf", "|x " + " ".join(words)), x=len(words)))["x"]
    np.testing.assert_array_equal(found[0], np.array(words, float).astype(np.float32))


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("9 |x 1,5 2 |y 0:1", "'1,5' in the stream 'x' is not a number"),
        ("9 |x 1-2 |y 0:1", "'1-2' in the stream 'x' is not a number"),
        ("9 |x . 2 |y 0:1", "not a number"),
        ("9 |x 1e 2 |y 0:1", "not a number"),
        ("9 |x nan 2 |y 0:1", "not a number"),
        ("9 |x 0:1 |y 0:1", "is_sparse=True"),
        ("9 |x 1 2 3 4 |y 0:1", "has 4 values, but its shape is 2"),
        ("9 |x 1 2 |y 3:1", "'3:1' is outside the stream 'y', whose shape is 3"),
        ("9 |x 1 2 |y " + "9" * 30 + ":1", "outside"),
        ("9 |x 1 2 |y 2", "index:value"),
        ("9 |x 1 2 |y 2:", "not a number"),
        ("9 | x 1 2", "name of a stream"),
        ("9 |x 1 2 |y 0:1 |x 3 4 |y 0:1", "the stream 'x' comes a second time, at '|x 3 4 |y 0:1'"),
        ("9 |y 0:1 |x 1 2 |# note 10 |y 0:1", "Is a line break missing?"),
        ("9", "expected a sequence number or '|'"),
        ("9 |x 1 2 |Y 0:1", "no stream 'y'; the line has 'x', 'Y'"),
    ],
)
def test_a_mistake_gives_file_line_and_cause(tmp_path, line, cause):
    deserializer = text(put(tmp_path / "a.ctf", "\n" + CLEAN + line), x=2, y=-3)
    with pytest.raises(ValueError, match=r"a\.ctf, line 5: ") as caught:
        read_all(deserializer)
    assert cause in str(caught.value)
    with pytest.warns(UserWarning, match="line 5.*skipped"):
        assert read_all(deserializer, max_errors=1) == WANTED


def test_max_errors_counts_each_mistake_once(tmp_path):
    deserializer = text(put(tmp_path / "a.ctf", "|x 1\n|x one\n|x 3\n|x four\n"), x=1)
    assert read_all(deserializer, 1, max_errors=2, max_sweeps=3, trace_level=0)["x"] == [[[1]], [[3]]] * 3
    with pytest.raises(RuntimeError, match=r"line 4.*max_errors=1"):
        read_all(deserializer, max_errors=1, trace_level=0)


def test_faulty_lines_cost_one_more_pass_however_many_they_are(tmp_path, monkeypatch):
    parse, passed = ctf_loops.parse_lines.interpreted, []

    def counting(*arguments):
        ending = parse(*arguments)
        passed.append(ending[1] if ending[0] != ctf_loops.DONE else len(arguments[1]))
        return ending

    monkeypatch.setattr(ctf_loops.parse_lines, "suited_to", lambda _: counting)
    content = "".join(f"{i} |x {i}\n{i} |x {'NA' if i % 2 else i}\n{i} |x {i}\n" for i in range(200))
    found = read_all(text(put(tmp_path / "a.ctf", content), x=1), max_errors=100, trace_level=0)
    assert found["x"] == [[[i]] * 3 for i in range(0, 200, 2)]
    assert sum(passed) <= 2 * 601


def test_an_endless_source_of_nothing_but_mistakes_stops(tmp_path):
    source = MinibatchSource(text(put(tmp_path / "a.ctf", "|x one\n"), x=1), max_errors=5, trace_level=0)
    with pytest.raises(ValueError, match=r"No sequence of .*a\.ctf"):
        source.next_minibatch(1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no data"), ("|# only this\n\n", "no data"), (gzip.compress(b"|x 1", mtime=0), "compressed")],
)
def test_a_file_without_text_is_named(tmp_path, content, cause):
    with pytest.raises(ValueError, match=rf"a\.ctf .*{cause}"):
        read_all(text(put(tmp_path / "a.ctf", content), x=1))


def test_a_short_dense_sample_is_filled_with_zeros_and_reported(tmp_path):
    with pytest.warns(UserWarning, match="line 2: the stream 'x' has 1 values, but its shape is 3"):
        assert read_all(text(put(tmp_path / "a.ctf", "|x 1 2 3\n|x 4\n"), x=3))["x"] == [[[1, 2, 3]], [[4, 0, 0]]]


def test_without_an_id_on_the_first_line_every_line_is_a_sequence(tmp_path):
    assert read_all(text(put(tmp_path / "a.ctf", "|x 1\n5 |x 2\n5 |x 3\n"), x=1))["x"] == [[[1]], [[2]], [[3]]]


def test_one_stream_can_define_the_size(tmp_path):
    path = put(tmp_path / "a.ctf", "0 |x 1 |y 7\n0 |x 2\n1 |x 9\n2 |x 3\n2 |x 4 |y 8\n3 |x 5 |y 9\n")
    streams = {"x": StreamDef("x", 1), "y": StreamDef("y", 1, defines_mb_size=True)}
    with pytest.warns(UserWarning, match="line 3.*1 sequences are skipped"):
        source = MinibatchSource(CTFDeserializer(path, streams), randomize=False)
    assert lists(source.next_minibatch(2)[source["x"]]) == [[[1], [2]], [[3], [4]]]


@pytest.mark.parametrize("block", [16, 50, 333])
@pytest.mark.parametrize("has_ids", [False, True])
def test_blocks_and_chunks_do_not_change_the_data_or_the_line_numbers(tmp_path, monkeypatch, block, has_ids):
    lines = [f"{i // 3 * 7 if has_ids else ''} |x {i} |y {i % 4}:1" + "\n|# note" * (i % 5 == 0) for i in range(90)]
    content = "\n".join(lines)
    whole = read_all(text(put(tmp_path / "a.ctf", content), x=1, y=-4))
    shuffled = read_all(text(tmp_path / "a.ctf", 200, x=1, y=-4), randomize=True)
    monkeypatch.setattr(ctf_index, "BLOCK_BYTES", block)
    assert read_all(text(tmp_path / "a.ctf", 200, x=1, y=-4), 7) == whole
    assert read_all(text(tmp_path / "a.ctf", 200, x=1, y=-4), randomize=True) == shuffled
    line = content[: content.index("|x 77")].count("\n") + 1
    with pytest.raises(ValueError, match=f"line {line}:"):
        read_all(text(put(tmp_path / "a.ctf", content.replace("|x 77", "|x ?")), 200, x=1, y=-4))


def test_damaged_text_is_read_or_named_alike_by_both_forms(tmp_path, monkeypatch):
    def outcome(path):
        try:
            return read_all(text(path, x=2, y=-3), trace_level=0)
        except ValueError as error:
            assert "a.ctf" in str(error)
            return str(error)

    for damaged in mutations(SPELLINGS["comments"].encode(), 150, seed=1):
        path, outcomes = put(tmp_path / "a.ctf", damaged), []
        for form in (lambda loop, _: loop.interpreted, lambda loop, _: loop.compiled):
            monkeypatch.setattr(scalar_loops.Loop, "suited_to", form)
            outcomes.append(outcome(path))
        assert outcomes[0] == outcomes[1]


def test_written_sequences_read_back(tmp_path):
    lines = sequence_to_cntk_text_format(3, {"y": [{2: 0.5, 0: 1}], "x": np.array([[1, 2], [3, 4]])})
    assert lines == "3\t|x 1 2 |y 0:1 2:0.5\n3\t|x 3 4"
    assert read_all(text(put(tmp_path / "a.ctf", lines), x=2, y=-3)) == {name: own[:1] for name, own in WANTED.items()}

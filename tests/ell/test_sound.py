"""Sound files, featurizers in front of models, and the commands on both."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

import cntk as C
from recntk.evaluate import evaluate
from recntk.models import open_model
from recntk.sound import features, make_featurizer, read_sound
from tests.cli.conftest import recntk  # noqa: F401
from tests.compile.conftest import quick_command, quick_compiler  # noqa: F401
from tests.compile.graphs import Graph, ints, run_onnx
from tests.ell.writing import featurizer, spotter
from tests.helpers import assert_close, noise

soundfile = pytest.importorskip("soundfile")


def tone(hertz, rate=8000, seconds=0.1):
    return np.sin(np.arange(int(rate * seconds)) * 2 * np.pi * hertz / rate) / 2


def write(path, samples, rate=8000, **options):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    soundfile.write(path, samples, rate, **options)
    return path


@pytest.mark.parametrize(
    ("kind", "encoding", "rate"),
    [
        *(("WAV", encoding, 8000) for encoding in ("PCM_U8", "PCM_16", "PCM_32", "FLOAT", "ULAW")),
        ("WAVEX", "PCM_24", 44100),
        ("RF64", "DOUBLE", 48000),
        ("FLAC", "PCM_16", 6000),
    ],
)
def test_any_encoding_and_rate_gives_the_same_sound(tmp_path, kind, encoding, rate):
    stereo = np.column_stack([tone(440, rate) * 1.5, tone(440, rate) * 0.5])
    samples = read_sound(write(tmp_path / "a.wav", stereo, rate, format=kind, subtype=encoding), 8000)
    assert samples.dtype == np.float32
    assert_close(samples[50:-50], tone(440)[50:-50], 0.015)


def test_a_recording_whose_length_was_never_filled_in(tmp_path):
    data = bytearray(write(tmp_path / "a.wav", tone(440)).read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    assert_close(read_sound(tmp_path / "a.wav", 8000), tone(440), 1e-4)


@given(st.integers(0, 60), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_gives_samples_or_is_named(tmp_path_factory, at, patch, is_cut):
    path = write(tmp_path_factory.getbasetemp() / "damaged.wav", tone(440))
    data = path.read_bytes()
    path.write_bytes(data[:at] + patch + data[at + len(patch) :] * (not is_cut))
    try:
        assert np.isfinite(read_sound(path, 8000)).all()
    except ValueError as error:
        assert "damaged.wav" in str(error)


def test_features_of_a_tone():
    clips = [tone(1000, seconds=0.107)]
    (mels,), (cepstra,) = (features(make_featurizer(8000, 100, 200, 20, count), clips) for count in (None, 5))
    assert mels.shape == (9, 20) and (mels[1:].argmax(1) == 9).all()  # 1000 Hz is 1000 mels of 2146, so 9.8 of 21.
    assert_close(cepstra, scipy.fft.dct(mels)[:, :5] / 2, 1e-4)
    with pytest.raises(ValueError, match="frame=600, window=512"):
        make_featurizer(frame=600)


def test_features_reach_a_model_along_whichever_axes_it_has():
    front, sound = make_featurizer(8000, 16, 32, 3), noise(5, 16)
    (frames,) = features(front, [sound.ravel()])
    x, channels, window = C.sequence.input_variable(3), Graph(13), Graph()
    running = C.layers.Recurrence(C.plus)(x)
    assert_close(open_model(running, front).run([[sound, sound]])[0][1], frames.cumsum(0))
    assert_close(open_model(C.sequence.last(running), front).run([[sound]])[0][0], frames.sum(0))
    assert_close(open_model(C.input_variable(3) * 2, front).run([[sound]])[0][0], frames * 2)
    channels.output("y", channels.CumSum(channels.input("x", ["batch", 3, "T"]), np.int64(2)))
    assert_close(run_onnx(open_model(channels.model(), front).as_onnx(), {"sound": sound})["y"][0], frames.cumsum(0).T)
    window.output("y", window.ReduceSum(window.input("x", ["batch", 1, 2, 3]), ints(1), keepdims=0))
    latest = np.stack([np.pad(frames, [(1, 0), (0, 0)])[:-1], frames], 1)
    assert_close(open_model(window.model(), front).run([[sound]])[0][0], latest)
    with pytest.raises(ValueError, match=r"Cannot join .* 4\], and the featurizer gives 3"):
        open_model(C.sequence.input_variable(4) * 2, front)


@pytest.fixture
def listener(recntk):  # noqa: F811
    """A model of frames of 4 samples, without state. Their mean above 0.1 is "up", and below -0.1 "down"."""
    x = C.input_variable(4)
    scores = C.softmax(C.splice(x[0] * 0 + 5, C.reduce_mean(x, 0) * 50, C.reduce_mean(x, 0) * -50))
    scores.custom_attributes["recntk.labels"] = json.dumps(["_silence_", "up", "down"])
    scores.save("net.model")
    for name, level in ("silence", 0), ("up", 0.5), ("down", -0.5):
        write(f"clips/{name}/a b.WAV", np.repeat([0.0, level, 0, 0], 4))


def test_a_word_in_any_frame_beats_the_background(recntk, listener):  # noqa: F811
    lines = recntk("predict net.model clips --rate 8000").splitlines()
    assert [line.split("\t")[1] for line in lines] == ["down", "_silence_", "up"]
    assert len(recntk("predict net.model clips/up --rate 8000 --numbers").splitlines()) == 4
    assert "--featurizer" in recntk("predict net.model clips", 1)
    Path("clips/up/bad.wav").write_text("RIFF")
    assert "1 clip could not be read" in recntk("evaluate net.model clips --rate 8000", 1)
    assert "bad.wav cannot be read as sound" in recntk.notes


@pytest.mark.parametrize(
    "text",
    [
        "up/a b.WAV\ndown\\a b.WAV\n",
        'file;word\r\n"up/a b.WAV";"up"\r\n;\r\ndown/a b.WAV;2\r\n',
        "up/a b.WAV\tUp\n\ndown/a b.WAV down\n",
    ],
)
def test_lists_of_clips(listener, text):
    Path("clips/list.txt").write_text(text, "utf-16", newline="")
    result = evaluate("net.model", "clips/list.txt", rate=8000)
    assert (result.unit, result.labels, result.report.confusion.tolist()) == ("clips", ["up", "down"], [[1, 0], [0, 1]])


def test_a_spotter_compiles_with_its_featurizer(recntk, quick_compiler):  # noqa: F811
    featurizer(Path("front.ell")), spotter(Path("net.ell"))
    write("a.wav", np.concatenate([tone(700, 16000, 0.05), np.zeros(500), tone(300, 16000, 0.05)]), 16000)
    recntk("predict net.ell a.wav --featurizer front.ell --numbers -o source.npy")
    assert "one frame" in recntk("compile net.ell --featurizer front.ell --no-check -o out")
    recntk("predict out a.wav --numbers -o compiled.npy")
    assert_close(np.load("compiled.npy"), np.load("source.npy"), 1e-4)
    assert "#define NET_SAMPLE_RATE 8000" in Path("out/net.h").read_text()
    recntk("convert net.ell both.model --featurizer front.ell")
    recntk("predict both.model a.wav --numbers -o graph.npy")
    assert_close(np.load("graph.npy"), np.load("source.npy"), 1e-4)


@pytest.mark.slow
def test_the_example_learns_its_words():
    script = Path(__file__).parents[2] / "examples" / "keywords.py"
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert float(printed.split()[-1].rstrip("%")) >= 90

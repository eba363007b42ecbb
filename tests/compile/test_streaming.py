"""Causal models, a frame at a time, and what is refused."""

import numpy as np
import pytest

import cntk as C
from recntk.c import compile_model, load
from recntk.c.frontend.input_shapes import import_model
from recntk.c.passes.fusion import optimise
from recntk.models import open_model
from tests.compile.graphs import Graph, ints, run_onnx
from tests.helpers import assert_close, noise

pytestmark = pytest.mark.usefixtures("quick_compiler")
END = 2**62


def cut(g, x, start, stop=END):
    return g.Slice(x, ints(start), ints(stop), ints(2))


def pad(g, x, before, after=0, **attributes):
    return g.Pad(x, ints(0, 0, before, 0, 0, after), **attributes)


def conv(g, x, size=3, **attributes):
    return g.Conv(x, g.random(4, 4 // attributes.get("group", 1), size), g.random(4), **attributes)


def length(g, x):
    return g.Shape(x, start=2)


def plane(g, x):
    y = g.Conv(g.Unsqueeze(x, ints(1)), g.random(2, 1, 3, 2), pads=[1, 4, 1, 0], dilations=[1, 4], strides=[2, 1])
    return g.Reshape(y, ints(1, 4, -1))


def remembering(g, x):
    """A GRU that starts from the first frame."""
    frames = g.Transpose(conv(g, x, pads=[2, 0]), perm=[2, 0, 1])
    y = g.GRU(
        frames, g.random(1, 12, 4), g.random(1, 12, 4), None, None, g.Slice(frames, ints(0), ints(1)), hidden_size=4
    )
    return g.Transpose(g.Squeeze(y, ints(1)), perm=[1, 2, 0])


CAUSAL = {
    "padded_first": lambda g, x: conv(g, pad(g, x, 6), dilations=[3]),
    "own_padding": lambda g, x: conv(g, g.Relu(conv(g, x, pads=[2, 0])), pads=[10, 0], dilations=[5], group=4),
    "chomped": lambda g, x: g.Add(x, cut(g, conv(g, x, pads=[4, 4], dilations=[2]), 0, -4)),
    "chomped_later": lambda g, x: g.Slice(g.Tanh(conv(g, x, pads=[2, 2])), ints(0), length(g, x), ints(2)),
    "padded_once": lambda g, x: conv(g, g.Relu(conv(g, pad(g, x, 5), dilations=[2])), 2),
    "padded_twice": lambda g, x: conv(g, conv(g, pad(g, x, 3), 2, pads=[1, 0]), 4),
    "edge": lambda g, x: conv(g, pad(g, x, 2, mode="edge")),
    "plane": plane,
    "largest": lambda g, x: g.MaxPool(x, kernel_shape=[4], pads=[3, 0]),
    "mean": lambda g, x: g.AveragePool(x, kernel_shape=[4], pads=[3, 0]),
    "mean_with_zeros": lambda g, x: g.AveragePool(x, kernel_shape=[4], pads=[3, 0], count_include_pad=1),
    "shifted": lambda g, x: pad(g, x, 9, -9),
    "shifted_by_one": lambda g, x: g.Concat(g.random(1, 4, 1), cut(g, x, 0, -1), axis=2),
    "two_taps": lambda g, x: g.Sub(cut(g, y := g.Concat(g.random(1, 4, 5), x, axis=2), 5), cut(g, y, 1, -4)),
    "first_repeated": lambda g, x: g.Concat(cut(g, x, 0, 1), cut(g, x, 0, -1), axis=2),
    "since_the_first": lambda g, x: g.Sub(x, g.Gather(x, ints(0), axis=2)),
    "sums": lambda g, x: g.Mul(g.CumSum(x, np.int64(2)), g.CumSum(x, np.int64(-1), exclusive=1)),
    "recurrent": remembering,
}
SO_FAR = {
    "pooled": lambda g, x: g.GlobalAveragePool(conv(g, x, pads=[2, 0])),
    "extremes": lambda g, x: g.Sub(g.ReduceMax(x, ints(2)), g.ReduceMin(x, ints(1, 2))),
    "total": lambda g, x: g.ReduceSum(x, ints(2)),
    "last": lambda g, x: cut(g, conv(g, x, pads=[1, 1]), -1),
}


def test_each_frame_gives_what_the_source_does_for_the_frames_so_far(tmp_path):
    g, frames = Graph(), noise(1, 4, 25)
    x = g.input("x", [1, 4, "T"])
    for name, build in (CAUSAL | SO_FAR).items():
        g.output(name, build(g, x))
    assert compile_model(g.model(), tmp_path, check=False).is_recurrent
    model, whole, part = load(tmp_path), run_onnx(g.model(), {"x": frames}), run_onnx(g.model(), {"x": frames[..., :7]})
    for _ in range(2):
        rows = zip(*(model.predict(frame) for frame in frames.T), strict=True)
        got = {name: np.concatenate(row, 2) for name, row in zip(model.outputs, rows, strict=True)}
        assert_close({name: got[name] for name in CAUSAL}, {name: whole[name] for name in CAUSAL})
        assert_close({name: got[name][..., 6:7] for name in SO_FAR}, {name: part[name] for name in SO_FAR})
        model.reset()
    assert_close(open_model(tmp_path).select("chomped").run([[frames[0].T]])[0][0], whole["chomped"].transpose(2, 0, 1))


def test_strides_along_time_make_a_call_take_several_frames(tmp_path):
    g, frames = Graph(), noise(1, 4, 60)
    x = g.input("x", [1, 4, "T"])
    halved = g.Add(conv(g, x, 4, pads=[2, 0], strides=[2]), conv(g, pad(g, x, 6), dilations=[3], strides=[2]))
    pooled = g.MaxPool(conv(g, halved, pads=[2, 0]), kernel_shape=[3], strides=[3])
    g.output("recurrent", remembering(g, halved))
    g.output("slow", conv(g, pad(g, pooled, 4), dilations=[2]))
    g.output("thirds", conv(g, x, 2, pads=[1, 0], strides=[3]))
    assert compile_model(g.model(), tmp_path, check=False).inputs == {"x": (1, 4, 6)}
    rows = zip(*map(load(tmp_path).predict, np.split(frames, 10, 2)), strict=True)
    assert_close([np.concatenate(row, 2) for row in rows], list(run_onnx(g.model(), {"x": frames}).values()))


@pytest.mark.parametrize("name", ["padded_first", "own_padding", "chomped", "shifted"])
def test_only_the_frames_that_are_read_are_copied(name):
    g = Graph()
    g.output("y", CAUSAL[name](g, g.input("x", [1, 4, "time"])))
    assert max(step.output.size for step in optimise(import_model(g.model(), None)).steps) <= 3 * 4


NOT_CAUSAL = [
    ("Conv .* looks ahead", lambda g, x: g.Relu(conv(g, x, pads=[1, 1]))),
    ("Conv .* looks ahead", lambda g, x: conv(g, x, auto_pad="SAME_UPPER")),
    ("depends on a later frame through Conv", lambda g, x: conv(g, conv(g, x, pads=[1, 1]), pads=[2, 0])),
    ("depends on a later frame", lambda g, x: g.GlobalMaxPool(conv(g, x, pads=[1, 1]))),
    ("depends on a later frame", lambda g, x: g.CumSum(x, np.int64(2), reverse=1)),
    ("Pad .* looks ahead", lambda g, x: cut(g, pad(g, x, 0, 40), 40)),
    ("Pad .* adds", lambda g, x: pad(g, x, 40)),
    ("Conv .* looks ahead", lambda g, x: conv(g, x, 4, pads=[1, 1], strides=[2])),
    ("Conv .* drops", lambda g, x: g.MaxPool(conv(g, x, 2), kernel_shape=[1], strides=[2])),
    ("whole sequence", lambda g, x: g.Sub(x, g.GlobalAveragePool(x))),
    ("whole sequence", lambda g, x: g.Sub(x, cut(g, x, -1))),
    ("pools over", lambda g, x: g.InstanceNormalization(x, g.random(4), g.random(4))),
    ("numbers of the frames", lambda g, x: g.Div(g.ReduceSum(x, ints(2)), g.Cast(length(g, x), to=1))),
    ("fixed range", lambda g, x: g.Slice(x, ints(-1), ints(-END), ints(2), ints(-1))),
    ("fixed range", lambda g, x: g.GlobalMaxPool(cut(g, x, -40))),
    ("window .* is larger", conv),
]


@pytest.mark.parametrize(("fault", "build"), NOT_CAUSAL)
def test_what_is_not_causal_is_named(fault, build):
    g = Graph()
    g.output("y", build(g, g.input("x", [1, 4, "time"])))
    with pytest.raises(ValueError, match=f"--input-shape.*{fault}"):
        import_model(g.model(), None)


def test_a_long_delay_and_totals_in_cntk(tmp_path):
    x, frames, sequence = C.sequence.input_variable(2), noise(310, 2), C.sequence
    echo = x + sequence.past_value(x, 0.5, 300) - sequence.broadcast_as(sequence.first(x), x)
    C.combine(echo, sequence.reduce_sum(x) + sequence.reduce_max(x)).save(str(tmp_path / "net.model"))
    assert compile_model(tmp_path / "net.model", tmp_path / "out").ram_bytes < 400 * 2 * 4
    model = load(tmp_path / "out")
    echoes, totals = (np.reshape(row, (-1, 2)) for row in zip(*map(model.predict, frames), strict=True))
    assert_close(echoes, frames + np.concatenate([np.full((300, 2), 0.5), frames[:10]]) - frames[0])
    assert_close(totals, frames.cumsum(0) + np.maximum.accumulate(frames), 1e-4)


def test_transforms_and_filter_banks(tmp_path):
    g, signals = Graph(), noise(2, 64, 1)
    x, bank = g.input("x", [2, 64, 1]), np.float32(np.eye(64, 20, -3) + np.eye(64, 20, -4) * 2) * (np.arange(20) != 7)
    for size in 2, 4, 8, 64, 128, 48:
        g.output(f"real{size}", g.DFT(x, np.int64(size), onesided=1))
    g.output("back", g.DFT(g.DFT(x), inverse=1))
    g.output("short_time", g.STFT(x, np.int64(12), g.random(16)))
    g.output("bank", g.MatMul(g.Squeeze(x, ints(2)), bank))
    g.output("sums", g.CumSum(g.Slice(x, ints(0), ints(11), ints(1)), np.int64(1), reverse=1, exclusive=1))
    compile_model(g.model(), tmp_path, name="net", check=False)
    assert_close(load(tmp_path).predict(signals), list(run_onnx(g.model(), {"x": signals}).values()), 1e-4)
    assert all(f", {kernel}(&" in (tmp_path / "net.c").read_text() for kernel in ("fft", "bank"))

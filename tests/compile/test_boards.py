"""What runs on the board: `prepare` in C, and the Arduino library."""

import ctypes
import json
import shutil
import subprocess

import numpy as np
import pytest

from recntk.c import compile_model, load
from recntk.spec import Preprocessing
from tests.compile.graphs import Graph, relu_model, run_onnx
from tests.ell.writing import featurizer

pytestmark = pytest.mark.usefixtures("quick_compiler")
FORMATS = ["GRAY", "RGB", "BGR", "RGBA", "BGRA", "RGB565", "RGB565_LOW_FIRST"]
ARDUINO_H = """#include <stdio.h>
#include <stdlib.h>
#include <fcntl.h>
struct {
#ifdef _WIN32
    void begin(long) { setmode(0, O_BINARY); }
#else
    void begin(long) {}
#endif
    size_t readBytes(char *data, size_t) { if (!fread(data, 1, 1, stdin)) exit(0); return 1; }
    void print(const char *text) { printf("%s", text); }
    void print(double value, int digits) { printf("%.*f", digits, value); }
    template <class... T> void println(T... parts) { print(parts...); println(); }
    void println() { puts(""); }
} Serial;
void setup(), loop();
int main() { for (setup();;) loop(); }
"""


def encoded(colours, form):
    """The bytes of an RGBA picture in a format, and the picture that they stand for."""
    if form.startswith("RGB565"):
        bits = colours[..., :3].astype(int) >> [3, 2, 3]
        words = (bits << [11, 5, 0]).sum(2).astype(">u2" if form == "RGB565" else "<u2")
        return words.tobytes(), bits * 255 / [31, 63, 31]
    kept = colours[..., : 1 if form == "GRAY" else len(form)]
    return (kept[..., [2, 1, 0, 3][: len(form)]] if form[0] == "B" else kept).tobytes(), kept


@pytest.mark.parametrize(
    ("fields", "shape"),
    [
        ({"channels": "RGB", "resample": "antialiased-cubic", "mean": (1, 2, 3), "std": (4, 5, 6)}, (3, 6, 8)),
        ({"fit": "cover", "resize": (9, 9), "resample": "antialiased-linear", "scale": 0.5}, (6, 8, 3)),
        ({"fit": "stretch", "resize": (7, 11), "resample": "cubic", "mean_image": tuple(range(144))}, (144,)),
        ({"channels": "GRAY", "fit": "pad", "mean": (9,)}, (1, 6, 8)),
        ({"channels": "RGBA", "fit": "letterbox", "fill": 114, "resample": "antialiased-lanczos"}, (4, 6, 8)),
        ({"fit": "line", "resample": "nearest"}, (3, 6, 8)),
    ],
)
def test_prepare_in_c_gives_what_the_python_module_gives(tmp_path, fields, shape):
    steps = Preprocessing(6, 8, **fields)
    compile_model(relu_model(["batch", *shape], preprocessing=json.dumps(steps.as_dict())), tmp_path, check=False)
    model, random = load(tmp_path), np.random.default_rng(0)
    prepare, result = model._function("prepare", ctypes.c_char_p), np.empty(shape, np.float32)
    address = ctypes.c_void_p(result.ctypes.data)
    for size in (1, 1), (6, 8), (3, 5), (25, 7), (15, 33), (130, 171):
        for number, form in enumerate(FORMATS):
            data, picture = encoded(random.integers(0, 256, (*size, 4), np.uint8), form)
            problem = prepare(data, *size, number, address)
            if steps.channels == "RGBA" and not form.endswith("A"):
                assert b"fourth band" in problem
                continue
            expected = model.prepare(picture)
            expected = expected.transpose(1, 2, 0) if shape == (6, 8, 3) else expected
            assert problem is None
            np.testing.assert_allclose(result.ravel(), expected.ravel(), atol=0.01, err_msg=f"{size} {form}")
    assert b"sides" in prepare(b"", 0, 3, 3, address) and b"format" in prepare(b"", 1, 1, 7, address)


def run_sketch(library, data):
    """Build as a board's tools do, from another folder and for size, and give the lines that the sketch prints."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    (library.parent / "Arduino.h").write_text(ARDUINO_H)
    flags = ["-DARDUINO", "-Wall", "-Wextra", "-Werror", f"-I{library / 'src'}"]
    (source,), (sketch,) = library.glob("src/**/*.c"), library.glob("examples/Predict/Predict.ino")
    for command in (
        ["cc", *flags, "-std=gnu11", "-Os", "-DRECNTK_PORTABLE", "-c", source, "-o", "model.o"],
        ["c++", *flags, "-std=gnu++11", "-include", "Arduino.h", "model.o", "-xc++", sketch, "-o", "board"],
    ):
        subprocess.run(command, cwd=library.parent, check=True)
    return subprocess.run([library.parent / "board"], input=data, capture_output=True).stdout.decode().splitlines()


def test_the_sketch_names_pictures(tmp_path):
    g = Graph()
    g.output("scores", g.Flatten(g.GlobalAveragePool(g.input("image", ["batch", 3, 2, 2]))))
    steps, labels = Preprocessing(2, 2, "BGR", 1 / 255).as_dict(), ['bl"ue */', "grün", "red"]
    model = g.model(labels=json.dumps(labels), preprocessing=json.dumps(steps))
    compile_model(model, library := tmp_path / "colours", target="host", name="colours", arduino=True, check=False)
    assert {"name=colours", "includes=colours.h"} < set((library / "library.properties").read_text().splitlines())
    assert run_sketch(library, bytes([0, 51, 9] * 4 + [0, 0, 255] * 4)) == ["grün 0.2000", 'bl"ue */ 1.0000']


def test_the_sketch_of_a_quantized_model_keeps_to_bytes(tmp_path):
    g, steps = Graph(), Preprocessing(4, 4, "RGB", 1 / 255, (0.4,))
    g.output("y", g.Flatten(g.Conv(g.input("image", ["batch", 3, 4, 4]), g.random(2, 3, 3, 3))))
    pictures = np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), np.uint8)
    samples = steps.normalised(pictures.transpose(0, 3, 1, 2))
    model, library = g.model(preprocessing=json.dumps(steps.as_dict())), tmp_path / "bytes"
    result = compile_model(model, library, target="host", arduino=True, int8=True, calibrate=samples, check=False)
    assert "float" not in (library / "examples/Predict/Predict.ino").read_text()
    printed = [line.split() for line in run_sketch(library, pictures.tobytes())]
    np.testing.assert_allclose(np.array(printed, float), result.calibrated[1].reshape(5, -1), atol=1e-5)


def test_the_sketch_streams_sound(tmp_path):
    source, library = featurizer(tmp_path / "mel.ell"), tmp_path / "mel"
    compile_model(source, library, target="host", arduino=True, check=False)
    frames, model = np.random.default_rng(0).integers(-9000, 9000, (3, 32), np.int16), load(library)
    printed = [line.split() for line in run_sketch(library, frames.tobytes())]
    np.testing.assert_allclose(np.array(printed, float), [model.predict(x / 32768).ravel() for x in frames], atol=1e-4)


def test_a_library_has_all_weights_as_c(tmp_path):
    g = Graph()
    g.output("y", g.MatMul(g.input("x", [1, 4100]), g.random(4100, 16)))
    g.output("z", g.Neg(g.input("other", [1, 2])))
    compile_model(g.model(), library := tmp_path / "big", target="host", arduino=True, check=False)
    feeds = {"x": g.random(1, 4100), "other": g.random(1, 2)}
    (line,) = run_sketch(library, b"".join(map(np.ndarray.tobytes, feeds.values())))
    expected = np.concatenate(list(run_onnx(g.model(), feeds).values()), 1)[0]
    np.testing.assert_allclose(np.array(line.split(), float), expected, atol=1e-4)


def test_sketches_that_the_user_added_outlive_a_compile(tmp_path):
    compile_model(relu_model(), tmp_path, target="host", arduino=True, check=False)
    (tmp_path / "examples/Mine").mkdir()
    (tmp_path / "examples/Mine/Mine.ino").write_text("mine")
    for arduino in True, False:
        compile_model(relu_model(), tmp_path, target="host", arduino=arduino, check=False)
        assert (tmp_path / "examples/Mine/Mine.ino").read_text() == "mine"
        assert (tmp_path / "src").exists() == (tmp_path / "examples/Predict").exists() == arduino

"""every_layer.npz holds a model and what TFLite Micro gives for it. `yardsticks/tflite_micro.py --record` writes it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from recntk.c.build.pipeline import Build
from recntk.c.build.toolchain import TARGETS, Toolchain, find_emulator
from recntk.c.codegen.sources import source_files
from recntk.c.int8.lowering import float_layers
from recntk.formats.tflite.convert import to_onnx
from recntk.formats.tflite.network import read_network
from tests.compile.test_builds import CPU, SANITIZE

RECORD = dict(np.load(Path(__file__).with_name("every_layer.npz")))
MODEL = to_onnx(read_network(RECORD["model"].tobytes()))
MAIN = """#include <stdio.h>
#include "net.h"
static int8_t in[%d], out[%d];
int main(void)
{
    while (fread(in, sizeof in, 1, stdin)) net_predict_int8(%s), fwrite(out, sizeof out, 1, stdout);
}
"""
needs_cc = pytest.mark.skipif(not shutil.which("cc") or not CPU, reason="needs cc on Linux")


def write(folder, target):
    """The C, with a main.c that passes bytes."""
    build = Build(MODEL, "net", TARGETS[target], None, False)
    for name, content in source_files(build.program, build.code, build.description, build.target.panel).items():
        (folder / name).write_bytes(content)
    ends = [np.cumsum([0, *(x.buffer.size for x in ports)]) for ports in (build.program.inputs, build.program.outputs)]
    arguments = [f"{name} + {start}" for name, starts in zip(("in", "out"), ends, strict=True) for start in starts[:-1]]
    (folder / "main.c").write_text(MAIN % (ends[0][-1], ends[1][-1], ", ".join(arguments)))
    return build


def assert_exact(*command):
    done = subprocess.run(command, input=RECORD["inputs"].tobytes(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    np.testing.assert_array_equal(np.frombuffer(done.stdout, np.int8), RECORD["outputs"].ravel())


def test_only_resizing_needs_floats(tmp_path):
    assert [label.split()[0] for label in float_layers(write(tmp_path, "host").program)] == ["Resize"]


@needs_cc
@pytest.mark.parametrize(
    ("target", "needs", "flags"),
    [
        pytest.param("cortex-m4", "", ["-DRECNTK_PORTABLE"], id="portable"),
        pytest.param("host", "", ["-O1", "-march=native" if "avx2" in CPU else "-O1"], id="native"),
        pytest.param("host", "", ["-DRECNTK_PORTABLE", *SANITIZE], id="portable-wide", marks=pytest.mark.slow),
        pytest.param("host", "avx2", ["-mavx2", *SANITIZE], id="avx2", marks=pytest.mark.slow),
        pytest.param("pi3", "avx_vnni", ["-mavx2", "-mavxvnni"], id="avx2-vnni", marks=pytest.mark.slow),
        pytest.param("host", "avx512bw", ["-mavx512bw"], id="avx512", marks=pytest.mark.slow),
    ],
)
def test_each_instruction_set_gives_tflite_micros_bytes(tmp_path, target, needs, flags):
    if needs not in CPU:
        pytest.skip(f"needs {needs}")
    write(tmp_path, target)
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    subprocess.run(["cc", *strict, *flags, "net.c", "main.c", "-lm", "-o", "run"], cwd=tmp_path, check=True)
    assert_exact("env", "ASAN_OPTIONS=detect_leaks=0", str(tmp_path / "run"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cpu"), [("aarch64", ""), ("aarch64", "cortex_a76"), ("pi3", ""), ("cortex-m4", "")])
def test_arm_gives_tflite_micros_bytes(tmp_path, name, cpu):
    if not find_emulator(TARGETS[name]):
        pytest.skip("needs qemu-user")
    write(tmp_path, name)
    toolchain, compiled = Toolchain(TARGETS[name]), tmp_path / "net.o"
    toolchain.compile(tmp_path, "net.c", compiled, ["-O1", *[f"-mcpu={cpu}"] * bool(cpu)])
    emulator, *_, program = toolchain.runner(tmp_path, compiled, [])
    assert_exact(emulator, "-cpu", "max", program)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cortex-m0", "riscv32"])
def test_it_builds_for_processors_without_dsp_instructions(tmp_path, name):
    write(tmp_path, name)
    target = TARGETS[name]
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target.triple, f"-mcpu={target.cpu}", "-ffreestanding"]
    subprocess.run([*zig, "-O1", "-Werror", "-c", "net.c", "-o", "net.o"], cwd=tmp_path, check=True)
    assert b"net_predict_int8" in (tmp_path / "net.o").read_bytes()

"""The kernels under each instruction set, the sanitizers and the emulators.

Zig takes minutes to build a C library the first time, so its tests are marked as slow.
"""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from recntk.c import compile_model
from recntk.c.build.comparison import Comparison, random_frames
from recntk.c.build.pipeline import Build
from recntk.c.build.toolchain import TARGETS, find_emulator
from recntk.c.codegen.sources import source_files
from tests.compile.graphs import Graph, every_kernel, relu_model

CPU = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder of C that calls every kernel, and the results that it should give."""
    model, folder = every_kernel(), tmp_path_factory.mktemp("kernels")
    build = Build(model, "net", TARGETS["host"], None, False)
    for name, content in source_files(build.program, build.code, build.description, build.target.panel).items():
        (folder / name).write_bytes(content)
    return folder, Comparison(model, build.program, random_frames(model, build.program, None))


@pytest.mark.skipif(not shutil.which("cc") or not CPU, reason="needs cc on Linux")
@pytest.mark.parametrize(
    ("needs", "flags"),
    [
        pytest.param("", ["-O0", "-DRECNTK_PORTABLE", *SANITIZE], id="portable"),
        pytest.param("", ["-O0", *SANITIZE], id="baseline"),
        pytest.param("avx2", ["-O0", "-mavx2", "-mfma", *SANITIZE], id="avx2"),
        pytest.param("avx512f", ["-O0", "-mavx512f", *SANITIZE], id="avx512"),
        pytest.param("", ["-O3", "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"], id="native"),
    ],
)
def test_kernels_are_right_and_clean(written, needs, flags):
    if needs not in CPU:
        pytest.skip(f"needs {needs}")
    folder, comparison = written
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    subprocess.run(["cc", *strict, *flags, "net.c", "main.c", "-lm", "-o", "run"], cwd=folder, check=True)
    assert comparison.error(["env", "ASAN_OPTIONS=detect_leaks=0", str(folder / "run")], "here") < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TARGETS if TARGETS[name].emulator])
def test_targets_agree_under_emulation(tmp_path, name):
    if not find_emulator(TARGETS[name]):
        pytest.skip("needs qemu-user")
    result = compile_model(every_kernel(), tmp_path, target=name)
    assert result.library.is_file()
    assert len(result.errors) == 2
    assert max(result.errors.values()) < 1e-5


@pytest.mark.slow
@pytest.mark.skipif(not find_emulator(TARGETS["pi3"]), reason="needs qemu-user")
def test_zig_does_not_reuse_the_weights_of_an_earlier_model(tmp_path):
    for factor in 1, -1:
        g = Graph()
        g.output("y", g.MatMul(g.input("x", [1, 300]), g.random(300, 300) * factor))
        assert compile_model(g.model(), tmp_path, target="pi3").errors["qemu-arm"] < 1e-5


@pytest.mark.slow
def test_the_cortex_m4_library_links_without_an_operating_system(tmp_path):
    g = Graph()
    g.output("y", g.Softmax(g.Flatten(g.Conv(g.input("x", [1, 1, 8, 8]), g.random(4, 1, 3, 3), pads=[1] * 4))))
    result, target = compile_model(g.model(), tmp_path, target="cortex-m4", check=False), TARGETS["cortex-m4"]
    assert result.flash_bytes < 32_000
    (tmp_path / "start.c").write_text(
        '#include "model.h"\nfloat in[MODEL_INPUT_SIZE], out[MODEL_OUTPUT_SIZE];\n'
        "void _start(void) { for (;;) model_predict(in, out); }\n"
    )
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target.triple, f"-mcpu={target.cpu}", "-O2"]
    subprocess.run([*zig, "start.c", result.library, "-o", "firmware"], cwd=tmp_path, check=True)
    assert (tmp_path / "firmware").read_bytes()[18] == 40  # ELF's number for 32-bit ARM


@pytest.mark.slow
def test_zig_builds_for_a_host_without_cc(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert compile_model(every_kernel(), tmp_path).errors["host"] < 1e-5


def test_a_cross_target_without_zig_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(ImportError, match=r"pi3 needs.*\[cross\]"):
        compile_model(relu_model(), tmp_path, target="pi3")

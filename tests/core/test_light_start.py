"""Small jobs load neither PyTorch nor, once their machine code is cached, a compiler."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from cntk._values import devices

DIGITS = Path(__file__).parents[2] / "examples" / "digits.py"
pytestmark = pytest.mark.skipif(devices._has_gpu_driver(), reason="PyTorch is asked for GPUs, which then do the work")


def loaded_by(code, folder, **variables):
    """The last lines that a new process prints: its own, and the heavy modules that it has loaded."""
    report = "import atexit, sys; atexit.register(lambda: print(*{'torch', 'llvmlite'} & set(sys.modules)))\n"
    environment = {**os.environ, "RECNTK_PATH": "auto", **variables}
    command = [sys.executable, "-c", report + code]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert not done.returncode, done.stderr
    return done.stdout.splitlines()[-2:]


def test_training_saving_and_predicting(tmp_path):
    demo = f"import runpy; sys.argv[1:] = ['model']; runpy.run_path({str(DIGITS)!r}, run_name='__main__')"
    accuracy, loaded = loaded_by(demo, tmp_path)
    assert "accuracy of the reloaded model: 9" in accuracy and "torch" not in loaded

    (tmp_path / "rows.csv").write_text(",".join(["1"] * 64))
    predict = "from recntk.cli import main; main(['predict', 'model', 'rows.csv'])"
    scores, loaded = loaded_by(predict, tmp_path)
    assert scores.count(",") == 9 and "torch" not in loaded
    if (sys.platform, platform.machine()) in [("linux", "x86_64"), ("win32", "AMD64")]:
        assert loaded_by(predict, tmp_path) == [scores, ""]


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
def test_threads_work_without_pytorch_and_after_a_fork(tmp_path):
    code = """if True:
        import os, numpy as np, cntk as C
        f, data = C.layers.Dense(200, init=1)(C.input_variable(200)), np.ones((500, 200), np.float32)
        C.cntk_py.set_max_num_cputhreads(3)
        before = len(os.listdir("/proc/self/task"))
        total, started = f.eval(data).sum(), len(os.listdir("/proc/self/task")) - before
        if not os.fork():
            os._exit(int(f.eval(data).sum() != total))
        C.debugging.force_deterministic(1)
        print(started, int(total), os.wait()[1])
    """
    result, loaded = loaded_by(code, tmp_path)
    assert result == "2 20000000 0" and "torch" not in loaded

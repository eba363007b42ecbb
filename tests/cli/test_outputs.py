"""No command overwrites what it reads, or a file of another kind that was named in the wrong place."""

import itertools
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import cntk as C
from tests.helpers import has_symlinks
from tests.paddle.fluid_writer import write_linear

cv2 = pytest.importorskip("cv2")


@pytest.fixture(autouse=True)
def files(recntk):
    for name, colour in ("red", (0, 0, 9)), ("blue", (9, 0, 0)):
        os.makedirs(f"photos/{name}")
        cv2.imwrite(f"photos/{name}/1.png", np.full((4, 4, 3), colour, np.uint8))
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write("photos/red/1.png", "1.png")
    texts = {"classes.txt": "red\nblue\n", "map.txt": "all.zip@/1.png\t0\nphotos/blue/1.png\t1\n"}
    for name, text in (texts | {"train.ctf": "|x 1 2\n", "rows.csv": "1,2,3\n", "notes": "größe"}).items():
        Path(name).write_text(text, "utf-8")
    model = C.layers.Sequential([C.layers.Dense(9), C.layers.Dense(2)])(C.input_variable((3, 4, 4)))
    model.save("net.model")
    model.save("net.onnx", C.ModelFormat.ONNX)
    onnx.save(onnx.load("net.onnx"), "net.onnx", save_as_external_data=True, location="net.bin")
    write_linear(Path("paddle"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


READ = {
    "predict net.model photos --labels classes.txt -o {}.csv": ["net.model", "classes.txt", "photos/red/1.png"],
    "predict net.onnx photos -o {}.npy": ["net.bin"],
    "predict paddle rows.csv -o {}.csv": ["rows.csv", "paddle/__model__", "paddle/w"],
    "convert net.onnx {}.model": ["net.onnx", "net.bin"],
    "convert net.onnx {}.onnx": ["net.bin"],
    "convert paddle {}.onnx": ["paddle/w"],
    "inspect net.onnx --plot {}.dot": ["net.onnx", "net.bin"],
    "data convert train.ctf {}.cbf": ["train.ctf"],
    "data gsdf map.txt {}.gsdf --labels classes.txt": ["map.txt", "classes.txt", "all.zip", "photos/blue/1.png"],
    "retarget net.onnx photos -o {}.model": ["net.bin", "photos/red/1.png"],
    "retarget net.model photos --validation map.txt --labels classes.txt -o {}.onnx": ["all.zip", "classes.txt"],
}


@pytest.mark.parametrize("command", READ)
def test_file_that_is_read_is_not_overwritten_under_another_name(recntk, command):
    line = command.format("alias")
    alias = next(word for word in line.split() if word.startswith("alias"))
    for source, link in itertools.product(READ[command], [os.link, os.symlink] if has_symlinks() else [os.link]):
        link(source, alias)
        before = contents()
        assert f"{alias} is read by this command, as " in recntk(line, status=1)
        assert contents() == before
        os.unlink(alias)


WRITERS = ["convert net.model", "data convert train.ctf", "data gsdf photos --size 4", "retarget net.model photos -o"]


@pytest.mark.parametrize("command", [*WRITERS, "convert paddle --save_file"])
def test_file_of_another_kind_is_not_overwritten(recntk, command):
    before = contents()
    for name in "notes", "rows.csv", "all.zip":
        assert f"{name} exists and is not " in recntk(f"{command} {name}", status=1)
    assert contents() == before


@pytest.mark.parametrize(("command", "suffix"), list(zip(WRITERS, ["model", "cbf", "gsdf", "model"], strict=True)))
def test_earlier_result_empty_file_and_damaged_result_are_replaced(recntk, command, suffix):
    Path("result").touch()
    Path(f"result.{suffix}").write_text("damaged")
    for name in "result", "result", f"result.{suffix}":
        recntk(f"{command} {name}{' --no-check' * command.startswith('retarget')}")
        assert os.path.getsize(name) > len("damaged")

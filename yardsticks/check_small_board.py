"""Retargets a small backbone to Fashion-MNIST within a microcontroller's memory, and scores the compiled C.

    python yardsticks/check_small_board.py [--int8] [--model NAME] [--data FOLDER] [RETARGET OPTION ...]

It learns from the first 100 training pictures of each class, with `recntk retarget --flash 512K --ram 128K`. The
sizes are those of the build for a Cortex-M4, whose RAM is counted with 1 KiB of stack and the model's input. The same
C then runs here on the 10,000 test pictures, which `prepare` in C is given as grey bytes. It passes with 80%.
It needs the extras `pretrained` and `cross`.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from check_retarget import fashion, write_classes

from recntk.c import compile_model
from recntk.formats.compiled import library_name
from recntk.models import open_model

FLASH, RAM, ACCURACY = 512 * 1024, 128 * 1024, 0.8


def compiled_accuracy(folder, pictures, classes, input_size):
    """The share of grey pictures that the library names rightly."""
    library = ctypes.CDLL(str(folder / library_name("net")))
    library.net_prepare.restype = ctypes.c_char_p
    prepared, scores = (ctypes.c_float * input_size)(), (ctypes.c_float * 10)()
    right = 0
    for picture, own in zip(pictures, classes):
        if problem := library.net_prepare(picture[..., 0].tobytes(), *picture.shape[:2], 0, prepared):
            sys.exit(problem.decode())
        library.net_predict(prepared, scores)
        right += np.argmax(scores) == own
    return right / len(classes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mobilenet")
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="the folder with the .gz files")
    parser.add_argument("--int8", action="store_true")
    args, options = parser.parse_known_args()
    pictures, classes = fashion(args.data, "train")
    chosen = np.concatenate([np.flatnonzero(classes == own)[:100] for own in range(10)])
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        write_classes(work / "pictures", pictures[chosen], classes[chosen])
        options += ["--flash", str(FLASH), "--ram", str(RAM), *["--int8"] * args.int8, "-o", "net.model"]
        command = [sys.executable, "-m", "recntk", "retarget", args.model, "pictures", *options]
        subprocess.run(command, cwd=work, check=True)
        settings = {"flash": FLASH, "ram": RAM, "check": False}
        if args.int8:
            steps = open_model(work / "net.model").spec.preprocessing
            settings |= {"int8": True, "calibrate": [steps.apply(picture) for picture in pictures[chosen[::5]]]}
        board = compile_model(work / "net.model", work / "board", target="cortex-m4", **settings)
        compile_model(work / "net.model", work / "host", **settings)
        input_size = int(np.prod(*board.inputs.values()))
        accuracy = compiled_accuracy(work / "host", *fashion(args.data, "t10k"), input_size)
    ram = board.ram_bytes + 1024 + input_size * (1 if args.int8 else 4)
    passes = accuracy >= ACCURACY and board.flash_bytes <= FLASH and ram <= RAM
    sizes = f"{board.flash_bytes / 1024:.0f} KiB of flash and {ram / 1024:.0f} KiB of RAM"
    print(f"{int(passes)} of 1 models pass: {accuracy:.2%} as compiled, in {sizes}")
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())

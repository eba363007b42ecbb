"""Damage good data and model files, and check that each is read or gets an error of our own that names a file.

    python yardsticks/fuzz.py [FORMAT...] [--count N] [--seed N] [--keep FOLDER]
    python yardsticks/fuzz.py FORMAT --only NUMBER       repeat one case in this process, with its traceback

The count is divided among the formats. Each case has 1 GiB of memory and 10 s of CPU time. It needs Linux.
"""

import argparse
import base64
import collections
import dis
import functools
import io
import math
import multiprocessing
import os
import random
import re
import resource
import signal
import struct
import sys
import tarfile
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np

import cntk as C
from cntk._native import scalar_loops
from cntk._readers.statistics import FileStatistics
from cntk.io import StreamDef, transforms

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))
from tests.formats.mutations import NUMBERS, damaged_bytes, damaged_dictionary  # noqa: E402
from tests.formats.stored import FILES  # noqa: E402
from tests.readers.helpers import feature_file  # noqa: E402

MOST_BYTES, CPU_SECONDS, WALL_SECONDS = 1 << 30, 10, 300
PACKAGES = str(Path(C.__file__).parents[1])
WORDS = [
    *(b"%d" % (sign * number) for number in (*NUMBERS, 65536, 4_000_000, 10**8) for sign in (1, -1)),
    *b'1e999 -1e-999 nan inf 0.5 . - 1e 0x10 null true [] {} "" | |# : , = [ ] " ... @/ \\ / \0 \xff\xfe'.split(b" "),
    *(b"", b" ", b"\t", b"\n", b"\r", b"9" * 5000, "\u0663\u00b2\u2028".encode()),
]

Sample = collections.namedtuple("Sample", "files targets read")
"""Good files by name, the names of those to damage, and a function that reads them from a folder."""


def damaged_word(data, dice):
    """A number or a name replaced by an odd one, or by another of the file's."""
    found = list(re.finditer(rb"-?\d[\d.]*" if dice.random() < 0.7 else rb"\w+|\S", data))
    if not found:
        return data
    word = dice.choice(found)
    other = dice.choice(WORDS) if dice.random() < 0.6 else dice.choice(found)[0]
    return data[: word.start()] + other + data[word.end() :]


def damaged_run(data, dice):
    """A line or a run of bytes dropped, repeated, moved or zeroed."""
    lines = [0, *(found.end() for found in re.finditer(b"\n", data)), len(data)]
    at = dice.randrange(len(lines) - 1)
    begin, end = (
        lines[at : at + 2] if dice.random() < 0.5 else (at := dice.randrange(len(data)), at + dice.randrange(40))
    )
    before, run, after = data[:begin], data[begin:end], data[end:]
    many = min(200, 2**22 // (len(run) + 1) + 1)  # A whole JSON file may be one line, and is damaged several times.
    runs = (b"", run * 2, run * many, bytes(len(run)), run.replace(b"\n", b" "))
    return dice.choice([*(before + other + after for other in runs), before + after + run, run + before + after])


def damaged_count(data, dice):
    """A small number in a binary file, such as a size or a type, changed by a little or made large."""
    places = [found.start() for found in re.finditer(rb"[\x01-\x40]", data)] or [0]
    at = dice.choice(places)
    large = (b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\x00\x00\x00\x10", b"\xff\xff")
    other = dice.choice((bytes([(data[at] + dice.choice((-2, -1, 1, 2, 7))) % 256]), b"\0", dice.choice(large)))
    return data[:at] + other + data[at + len(other) :]


def damaged(name, data, dice):
    if name.endswith(".v2") and dice.random() < 0.5:
        return damaged_dictionary(data, dice)
    is_text = name.endswith((".ctf", ".scp", ".mlf", ".txt", ".xml", ".json"))
    likeliest = damaged_word if is_text else damaged_count
    for _ in range(dice.choice((1, 1, 1, 2, 4))):
        data = data and dice.choice((damaged_bytes, damaged_run, likeliest, likeliest))(data, dice)
    return data


def drain(deserializers, dice, modes=({}, {"truncation_length": 2})):
    """Read a sweep, with the plain or the compiled loops and with options of all kinds."""
    scalar_loops.STEPS_TO_COMPILE = dice.choice((-1, math.inf))
    options = {"randomize": dice.random() < 0.5, "max_errors": dice.choice((0, 0, 2, 1000)), **dice.choice(modes)}
    source = C.io.MinibatchSource(deserializers, max_sweeps=1, **options)
    for _ in range(100):
        for data in source.next_minibatch(dice.choice((2, 16))).values():
            data.as_sequences()


def text_data():
    lines = [f"{i} |x {i}.5 -{t}e-2 3 |y {i % 5}:1 7:.25 |# a note\n" for i in range(8) for t in range(1 + i % 3)]
    return "".join(lines).encode()


def ctf_samples():
    def read(folder, dice):
        if dice.random() < 0.2:
            return FileStatistics(str(folder / "a.ctf")).check()
        streams = {"x": StreamDef("x", 3, defines_mb_size=dice.random() < 0.2), "y": StreamDef("y", 9, True)}
        first = C.io.CTFDeserializer(folder / "a.ctf", streams) | {"chunkSizeInBytes": dice.choice((100, 1 << 20))}
        second = C.io.CTFDeserializer(folder / "b.ctf", {"z": StreamDef("z", 1)})
        joined = [first, second][:: dice.choice((1, -1))]
        drain(joined if dice.random() < 0.3 else first, dice, ({}, {"truncation_length": 2}, {"frame_mode": True}))

    text, other = text_data(), b"".join(b"%d |z 1\n" % i * (1 + i % 3) for i in range(8))
    spellings = [text, text.replace(b"\n", b"\r\n"), text.decode().encode("utf-16")]
    plain = {"a.ctf": re.sub(rb"(?m)^\d+ ", b"", text), "b.ctf": b"|z 1\n" * text.count(b"\n")}
    return [Sample(files, ["a.ctf"], read) for files in [plain, *({"a.ctf": one, "b.ctf": other} for one in spellings)]]


def cbf_samples():
    def read(folder, dice):
        if dice.random() < 0.2:
            return FileStatistics(str(folder / "a.cbf")).check()
        drain(C.io.CBFDeserializer(folder / "a.cbf"), dice, ({}, {"truncation_length": 2}, {"frame_mode": True}))

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.ctf").write_bytes(text_data())
        FileStatistics(f"{folder}/a.ctf").convert(f"{folder}/a.cbf")
        return [Sample({"a.cbf": Path(folder, "a.cbf").read_bytes()}, ["a.cbf"], read)]


def speech_samples(*targets):
    def read(folder, dice, labels):
        sound = StreamDef(shape=2, scp=folder / "a.scp", context=dice.choice(((0, 0), (2, 1))))
        stream = {"y": StreamDef(shape=3, mlf=folder / labels)}
        members = [
            C.io.HTKFeatureDeserializer({"x": sound}),
            C.io.HTKMLFBinaryDeserializer(stream)
            if labels == "labels.bin"
            else C.io.HTKMLFDeserializer(folder / "states.txt", stream, dice.random() < 0.5),
        ]
        alone = members["a.scp" not in targets]
        drain(dice.choice((members, members, alone)), dice, ({}, {"truncation_length": 2}, {"frame_mode": True}))

    files = {
        "all.htk": feature_file(np.arange(10).reshape(5, 2)),
        "packed.htk": struct.pack(">iihh4f4h", 6, 100000, 4, 0o2006, 2, 4, 1, 0, 5, 6, 7, 8),
        "a.scp": b"one.mfc=.../all.htk[0,2]\ntwo.mfc=.../all.htk[3,4]\n.../packed.htk\n",
        "a.mlf": b'#!MLF!#\n"*/two.lab"\n0 200000 c -1.5 word\n.\n"one.lab"\n0 200000 a\n200000 300000 b\n.\n'
        b'"packed.lab"\n0 1 a\n1 2 c\n.\n',
        "states.txt": b"a\nb\nc\n",
        "labels.bin": b"MLF" + struct.pack("<HH3sI5HH3sI3H", 2, 3, b"one", 3, 2, 0, 2, 1, 1, 3, b"two", 2, 1, 2, 2),
    }
    labels = {target: target if target == "labels.bin" else "a.mlf" for target in targets}
    return [Sample(files, [target], functools.partial(read, labels=labels[target])) for target in targets]


def map_samples():
    import cv2

    def read(folder, dice, kind, name):
        steps = [transforms.crop("randomside", side_ratio=0.8), transforms.scale(2, 2, 3, "linear", "crop")]
        steps += [transforms.mean(folder / "mean.xml"), transforms.color(0.1, 0.1, 0.1)]
        images = kind(folder / name, {"x": StreamDef("image", transforms=steps), "y": StreamDef("label", 3)})
        other = C.io.CTFDeserializer(folder / "b.ctf", {"z": StreamDef("z", 1)})
        drain([images, other] if dice.random() < 0.3 else images, dice, ({},))

    picture, archive = np.arange(90, dtype=np.uint8).reshape(5, 6, 3), io.BytesIO()
    files = {f"a{kind}": cv2.imencode(kind, picture)[1].tobytes() for kind in (".png", ".jpg", ".bmp")}
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr(zipfile.ZipInfo("in/a.png"), files["a.png"], zipfile.ZIP_DEFLATED)
    files |= {
        "a.zip": archive.getvalue(),
        "map.txt": b".../a.png\t0\n.../a.jpg\t1\n.../a.zip@/in/a.png\t2\n3\t.../a.bmp\t1\n",
        "base64.txt": b"".join(b"%d\t%d\t%s\n" % (i, i, base64.b64encode(files["a.png"])) for i in range(3)),
        "mean.xml": b'<?xml version="1.0"?>\n<opencv_storage>\n<Channel>3</Channel><Row>2</Row><Col>2</Col>\n'
        b'<MeanImg type_id="opencv-matrix"><rows>1</rows><cols>12</cols><dt>f</dt>\n'
        b"<data>1 2 3 4 5 6 7 8 9 10 11 12</data></MeanImg>\n</opencv_storage>\n",
        "b.ctf": b"|z 1\n" * 4,
    }
    by_map = functools.partial(read, kind=C.io.ImageDeserializer, name="map.txt")
    return [
        Sample(files, ["map.txt"], by_map),
        Sample(files, ["map.txt", "a.png", "a.jpg", "a.bmp", "a.zip", "mean.xml"], by_map),
        Sample(files, ["base64.txt"], functools.partial(read, kind=C.io.Base64ImageDeserializer, name="base64.txt")),
    ]


def model_samples(suffix):
    def read(folder, dice):
        model = C.load_model(str(folder / f"a{suffix}"))
        return [repr(variable) for variable in (*model.inputs, *model.outputs)]

    return [Sample({f"a{suffix}": data}, [f"a{suffix}"], read) for name, data in FILES.items() if name.endswith(suffix)]


def paddle_samples():
    from recntk.models import to_onnx

    models = collections.defaultdict(dict)
    with tarfile.open(ROOT / "tests/paddle/models.tar.xz") as archive:
        for member in archive:
            if member.isfile() and not member.name.endswith(".npz"):
                models[Path(member.name).parent][Path(member.name).name] = archive.extractfile(member).read()
    return [
        Sample(files, [*files, *[max(files, key=lambda name: len(files[name]))] * 2], lambda folder, _: to_onnx(folder))
        for files in models.values()
    ]


FORMATS = {
    "ctf": ctf_samples,
    "cbf": cbf_samples,
    "htk": lambda: speech_samples("a.scp", "all.htk", "packed.htk"),
    "mlf": lambda: speech_samples("a.mlf", "a.mlf", "states.txt", "labels.bin"),
    "map": map_samples,
    "v1": lambda: model_samples(".v1"),
    "v2": lambda: model_samples(".v2"),
    "paddle": paddle_samples,
}


@functools.cache
def samples_of(kind):
    return FORMATS[kind]()


def make_case(kind, seed, number):
    """The files of one case, and what reads them from a folder."""
    dice = random.Random(f"{kind} {seed} {number}")
    files, targets, read = dice.choice(samples_of(kind))
    name = dice.choice(targets)
    return files | {name: damaged(name, files[name], dice)}, lambda folder: read(folder, dice)


def put(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def fault_of(error, folder):
    """What is wrong with an error, or None if we raised it on purpose, before running out of memory, with a path."""
    last, cause = error.__traceback__, error
    while last.tb_next:
        last = last.tb_next
    while cause is not None and not isinstance(cause, MemoryError):
        cause = cause.__context__
    code = last.tb_frame.f_code
    is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    where = f"{type(error).__name__} at {Path(code.co_filename).name}:{last.tb_lineno}"
    if not isinstance(error, ValueError | RuntimeError | OSError) or isinstance(error, RecursionError):
        return where
    if not is_raised or not code.co_filename.startswith(PACKAGES):
        return where
    if cause is not None:
        return f"{where}, out of memory"
    return None if str(folder) in str(error) else f"{where}, naming no file"


def work(kind, seed, numbers, line, scratch):
    """Send the outcome of each case. The good files come first, which loads and compiles what the cases need."""
    warnings.simplefilter("ignore")
    for turn in range(max(len(samples_of(kind)), 20)):
        files, _, read = samples_of(kind)[turn % len(samples_of(kind))]
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            read(put(files, Path(folder)), random.Random(turn))
    held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (held + MOST_BYTES,) * 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The image libraries print their own complaints.
    line.send("ready")
    for number in numbers:
        files, read = make_case(kind, seed, number)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                read(put(files, Path(folder)))
                line.send(("read", ""))
            except Exception as error:
                line.send((fault_of(error, folder) or "refused", str(error)[:200]))


def outcomes(kind, seed, count, scratch):
    """The number, outcome and message of each case. A worker that dies or hangs is replaced."""
    context, number = multiprocessing.get_context("spawn"), 0
    while number < count:
        receiver, sender = context.Pipe(False)
        worker = context.Process(target=work, args=(kind, seed, range(number, count), sender, scratch))
        worker.start()
        sender.close()
        receiver.recv()
        try:
            while number < count and receiver.poll(WALL_SECONDS):
                yield number, *receiver.recv()
                number += 1
        except EOFError:
            worker.join()
        worker.kill()
        if number < count:
            yield number, "hang" if worker.exitcode in (None, -signal.SIGPROF) else f"crash {worker.exitcode}", ""
            number += 1
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), help=", ".join(FORMATS))
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="write the files of each failed case into this folder")
    parser.add_argument("--only", type=int)
    args = parser.parse_args()
    if unknown := set(args.formats) - set(FORMATS):
        parser.error(f"there is no format {min(unknown)}")

    passed = 0
    with tempfile.TemporaryDirectory() as scratch:
        if args.only is not None:
            files, read = make_case(args.formats[0], args.seed, args.only)
            read(put(files, args.keep or Path(scratch)))
            return 0
        for place, kind in enumerate(args.formats):
            found = collections.defaultdict(list)
            count = len(range(place, args.count, len(args.formats)))
            for number, outcome, message in outcomes(kind, args.seed, count, scratch):
                found[outcome].append((number, message))
            read, refused = len(found.pop("read", ())), len(found.pop("refused", ()))
            print(f"{kind}: {read} read, {refused} refused, {count - read - refused} failed", flush=True)
            passed += read + refused
            for fault, cases in found.items():
                print(f"  {len(cases)} x {fault}, first in case {cases[0][0]}: {cases[0][1]!r}", flush=True)
                for number, _ in cases if args.keep else ():
                    put(make_case(kind, args.seed, number)[0], args.keep / f"{kind}-{number}")
    print(f"{passed} of {args.count} damaged files give a result or an error of our own")
    return int(passed < args.count)


if __name__ == "__main__":
    sys.exit(main())

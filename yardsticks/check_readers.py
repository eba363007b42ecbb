"""Compare the minibatches of CNTK 2.7's readers with ours: order, data, masks, sweep ends and checkpoints.

    python yardsticks/check_readers.py CORPUS [NAME...]

CORPUS is a folder with ctf/, cbf/, htk/ and image/. Larger files, to be shuffled across several chunks, are generated
from it. The environment variable CNTK27 names the command that runs the release, by default yardsticks/cntk27.
"""

import argparse
import base64
import functools
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tempfile
import warnings

import numpy as np

HERE = os.path.dirname(os.path.abspath(__file__))
TEXT_FILES = {
    "ctf/atis.ctf": {"S0": -943, "S1": -26, "S2": -129},
    "ctf/cmudict.ctf": {"S0": -69, "S1": -69},
    "ctf/sequence_classification.ctf": {"x": -2000, "y": 5},
    "ctf/mnist.txt": {"features": 784, "labels": 10},
    "ctf/air_quality.txt": {"NumFeatures": 10, "month": 12, "hour": 24, "CO_level": 5},
    "cbf/dense.txt": {"F0": 5},
    "cbf/jagged_sparse.txt": {"F0": -100},
}
"""The width of each stream, negative if it is sparse."""
ORDERS = {
    "in order": {"randomize": False, "max_sweeps": 2},
    "shuffled": {"randomization_seed": 7, "max_sweeps": 2},
    "window of 3 chunks": {"randomization_window_in_chunks": 3, "max_sweeps": 2},
    "window of samples": {
        "randomization_window_in_chunks": 0,
        "randomization_window_in_samples": 150,
        "max_samples": 700,
    },
}
MOST_MINIBATCHES = 30
OPENED = []
"""2.7 can crash when a source is freed while it prefetches, so none is."""


def write(path, data):
    with open(path, "wb") as file:
        file.write(data if isinstance(data, bytes) else data.encode())


def write_features(path, frames):
    write(path, struct.pack(">iihh", len(frames), 100000, 4 * frames.shape[1], 9) + frames.astype(">f4").tobytes())


def prepare(corpus, folder):
    """Copy the corpus, and add the files that it lacks."""
    import cv2

    from cntk._readers.cbf import write_cbf
    from cntk._readers.deserializer import Settings
    from cntk._readers.factory import open_deserializer
    from cntk.io import CTFDeserializer, StreamDef

    shutil.copytree(corpus, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    os.chdir(folder)
    random = np.random.RandomState(0)
    shutil.copytree("image/images", "images", copy_function=shutil.copyfile)
    for name in ("cbf/dense.txt", "cbf/jagged_sparse.txt", "ctf/atis.ctf"):
        streams = {field: StreamDef(field, abs(width), width < 0) for field, width in TEXT_FILES[name].items()}
        data = open_deserializer(dict(CTFDeserializer(name, streams), chunkSizeInBytes=1500), Settings())
        runs = np.split(np.arange(len(data.lengths)), data.chunk_starts[1:-1])
        with open(os.path.basename(name) + ".cbf", "wb") as file:
            write_cbf(file, [(data.lengths[run], data.fetch(run)) for run in runs], lambda data=data: data.streams)

    os.mkdir("Features")
    write_features("Features/000000000.chunk", random.randn(3000, 33))
    write("mfcc.scp", "a.mfc=htk/mfcc.htk[0,99]\nb.mfc=htk/mfcc.htk[100,622]\n")
    lengths = random.randint(200, 3000, 300)
    write_features("long.htk", random.randn(lengths.sum(), 1))
    write_features("speakers.htk", random.randn(300, 2))
    ranges = enumerate(zip(np.cumsum(lengths), lengths))
    write("long.scp", "".join("%d.f=long.htk[%d,%d]\n" % (i, end - n, end - 1) for i, (end, n) in ranges))
    write("speakers.scp", "".join("%d.f=speakers.htk[%d,%d]\n" % (i, i, i) for i in range(300)))
    write("states", "a\nb\nc\n")
    texts, binary = ["#!MLF!#\n"] * 2, b"MLF" + struct.pack("<H", 2)
    for i in random.permutation(300)[:290]:
        half, states = lengths[i] // 2, random.randint(3, size=2)
        times = (i, half * 10**5, "abc"[states[0]], half * 10**5, lengths[i] * 10**5, "abc"[states[1]])
        texts[i % 2] += '"*/%d.lab"\n0 %d %s\n%d %d %s\n.\n' % times
        binary += struct.pack("<H", len(str(i))) + str(i).encode()
        binary += struct.pack("<I5H", lengths[i], 2, states[0], half, states[1], lengths[i] - half)
    write("even.mlf", texts[0])
    write("odd.mlf", texts[1])
    write("binary.mlf", binary)

    lines, inline = [], []
    for i in range(300):
        image = cv2.resize(random.randint(256, size=(4, 4, 3)).astype(np.uint8), tuple(random.randint(34, 60, 2)))
        data = cv2.imencode((".png", ".jpg")[i % 2], image)[1].tobytes()
        write("images/%d.img" % i, data)
        lines.append("images/%d.img\t%d\n" % (i, i % 4))
        inline.append("%d\t%d\t%s\n" % (i, i % 4, base64.b64encode(data).decode()))
    write("many.map", "".join(lines))
    write("many.base64", "".join(inline))
    extra = ["%d |n %d\n" % (i, i) for i in random.permutation(300)]
    write("many.map.ctf", "".join(extra))  # 2.7 can crash where a map's key is missing.
    write("many.base64.ctf", "".join(extra[:280]))


def text_cases(io):
    from cntk.cntk_py import DictionaryValue

    def text(name, chunk_bytes=None, counted=None):
        widths = TEXT_FILES[name].items()
        streams = {f: io.StreamDef(f, abs(n), n < 0, defines_mb_size=f == counted) for f, n in widths}
        deserializer = io.CTFDeserializer(name, streams)
        if chunk_bytes:
            deserializer["chunkSizeInBytes"] = DictionaryValue(chunk_bytes)
        return deserializer

    binary = ["cbf/dense.bin", "cbf/jagged_sparse.bin", "dense.txt.cbf", "jagged_sparse.txt.cbf", "atis.ctf.cbf"]
    for order, options in ORDERS.items():
        for name in TEXT_FILES:
            yield name + ", " + order, text(name), options, 37, None
            yield name + ", small chunks, " + order, text(name, os.path.getsize(name) // 9), options, 37, None
        for name in binary:
            yield name + ", " + order, io.CBFDeserializer(name), options, 37, None
        for rank in range(3):
            yield "worker %d of 3, %s" % (rank, order), text("ctf/cmudict.ctf", 700), options, 50, (3, rank)
        yield "sized by labels, " + order, text("ctf/atis.ctf", 2000, "S1"), options, 5, None
        yield "truncated, " + order, text("cbf/jagged_sparse.txt", 9000), dict(options, truncation_length=6), 20, None


def speech_cases(io):
    def features(scp, width, **options):
        return io.HTKFeatureDeserializer({os.path.basename(scp)[:-4]: io.StreamDef(shape=width, scp=scp, **options)})

    def labels(states, width, mlf, **options):
        return io.HTKMLFDeserializer(states, {"labels": io.StreamDef(shape=width, mlf=mlf)}, **options)

    an4 = [features("htk/an4.scp", 33, context=(2, 1)), labels("htk/state.list", 132, "htk/an4.mlf")]
    long = [features("long.scp", 3), labels("states", 3, ["even.mlf", "odd.mlf"])]
    speakers = features("speakers.scp", 2, broadcast=True)
    binary = io.HTKMLFBinaryDeserializer({"labels": io.StreamDef(shape=3, mlf="binary.mlf")})
    orders = dict(ORDERS)
    orders["window of samples"] = {"randomization_window_in_chunks": 0, "randomization_window_in_samples": 400000}
    for order, options in orders.items():
        for mode, more in (("", {}), (", frames", {"frame_mode": True}), (", truncated", {"truncation_length": 70})):
            yield "an4%s, %s" % (mode, order), an4, dict(options, **more), 400, None
            yield "several chunks of speech%s, %s" % (mode, order), long + [speakers], dict(options, **more), 9000, None
        yield "mfcc, " + order, features("mfcc.scp", 39), options, 200, None
        yield "binary labels, " + order, [long[0], binary], options, 9000, None
    boundaries = labels("htk/state.list", 132, "htk/an4.mlf", phoneBoundaries=True)
    yield "phone boundaries", [an4[0], boundaries], ORDERS["shuffled"], 900, None


def image_cases(io):
    def images(name, *steps):
        streams = {"image": io.StreamDef("image", transforms=list(steps)), "label": io.StreamDef("label", 4)}
        return (io.Base64ImageDeserializer if "base64" in name else io.ImageDeserializer)(name, streams)

    crop, scale, color = io.transforms.crop, io.transforms.scale, io.transforms.color
    usual = [crop(side_ratio=0.9), scale(32, 32, 3), io.transforms.mean("image/CIFAR-10_mean.xml")]
    for order, options in ORDERS.items():
        for name in ("map.txt", "map_zip.txt", "map_three_dots.txt", "map_base64.txt"):
            yield "image/%s, %s" % (name, order), images("image/" + name, *usual), options, 3, None
        for name in ("many.map", "many.base64"):
            extra = io.CTFDeserializer(name + ".ctf", {"n": io.StreamDef("n", 1)})
            yield "%s and text, %s" % (name, order), [images(name, scale(5, 4, 3)), extra], options, 32, None
    steps = {
        "random side": [crop("randomside", side_ratio=(0.5, 0.9), jitter_type="uniratio"), scale(9, 7, 3)],
        "random area": [crop("randomarea", 0, 0, (0.2, 1.0), (0.7, 1.3), "uniratio"), scale(9, 7, 3, "nearest")],
        "random box": [crop("randomside", (12, 9), 0.5)],
        "colour": [scale(9, 7, 3), color(0.3, 0.3, 0.4)],
        "cubic, cropped": [scale(20, 20, 3, "cubic", "crop")],
        "lanczos, padded": [scale(20, 20, 3, "lanczos", "pad", 7)],
    }
    for name, own in steps.items():
        yield "transforms: " + name, images("many.map", *own), {"max_samples": 80}, 16, None


def user_cases(io):
    class Counting(io.UserDeserializer):
        def stream_infos(self):
            return [io.StreamInformation("x", 0, "dense", np.float32, (1,))]

        def num_chunks(self):
            return 7

        def get_chunk(self, chunk_id):
            return {"x": [np.full((1 + i % 4, 1), 100 * chunk_id + i, np.float32) for i in range(9 + chunk_id)]}

    for order, options in ORDERS.items():
        yield "user deserializer, " + order, Counting(), options, 12, None
    # With several workers, 2.7 can crash on a shuffled one.
    yield "user deserializer, worker 1 of 2", Counting(), ORDERS["in order"], 12, (2, 1)


def contents(data):
    """The shape, the mask and the samples."""
    mask = np.asarray(getattr(data.data, "mask", []))  # 2.7 has none where all sequences are whole and alike.
    mask = mask if mask.size else np.repeat([[2] + [1] * (data.shape[1] - 1)], data.shape[0], 0)
    return [tuple(data.shape), mask.astype(np.int8).tobytes(), np.asarray(data.data.data.asarray())[mask > 0]]


@functools.lru_cache(None)
def summing(width):
    import cntk as C

    x = C.sequence.input_variable(width)
    return x, C.reduce_sum(C.floor(C.clip(8 * x, -9, 9)) * np.arange(1, width + 1, dtype=np.float32), C.Axis.all_axes())


def sums(data):
    """2.7 cannot show truncated sequences, only compute with them. A sum of whole numbers is exact in any order."""
    x, total = summing(data.shape[-1])
    return [np.ravel(total.eval({x: data}))]


def sweep(io, deserializers, options, size, partition):
    """Everything that the first minibatches show."""
    source, seen = io.MinibatchSource(deserializers, **options), []
    OPENED.append(source)
    while len(seen) < MOST_MINIBATCHES:
        minibatch = source.next_minibatch(size, None, None, *(partition or ()))
        if not minibatch:
            break
        # Our checkpoints have further keys, with dots, for random transforms and truncated sequences.
        state = {k: int(v) for k, v in source.get_checkpoint_state().items() if "." not in k}
        found = {"state": sorted(state.items())}
        for info, data in minibatch.items():
            facts = [data.num_sequences, data.num_samples, data.end_of_sweep, data.is_sparse]
            found[info.m_name] = facts + (sums(data) if "truncation_length" in options else contents(data))
            if hasattr(data.data, "erase"):
                data.data.erase()  # Else 2.7 may fail to reuse its buffers.
        seen.append(found)
    return seen


def read_all(names, announce=str):
    from cntk import io

    warnings.simplefilter("ignore")
    results = {}
    for cases in (text_cases, speech_cases, image_cases, user_cases):
        for name, *arguments in cases(io):
            if not names or any(part in name for part in names):
                announce(name)
                try:
                    results[name] = sweep(io, *arguments)
                except (ValueError, RuntimeError, OSError) as error:
                    results[name] = str(error).splitlines()[0]
    return results


def difference(ours, theirs):
    """What differs first. Pixels may be off by one step before a colour transform, as OpenCV's rounding has changed."""
    if isinstance(ours, str) or isinstance(theirs, str):
        return "ours: {:.200}; 2.7: {:.200}".format(*(x if isinstance(x, str) else "read" for x in (ours, theirs)))
    for number, (mine, other) in enumerate(zip(ours, theirs)):
        for key in sorted(set(mine) | set(other)):
            a, b = mine.get(key, []), other.get(key, [])
            if (key == "state" and a != b) or (key != "state" and a[:-1] != b[:-1]):
                return "minibatch {}, {}: {:.150} against {:.150}".format(number, key, str(a), str(b))
            if key != "state" and np.abs(a[-1] - b[-1]).max() > (1.5 if key == "image" else 0):
                return "minibatch {}, {}: off by {}".format(number, key, np.abs(a[-1] - b[-1]).max())
    return None if len(ours) == len(theirs) else "{} minibatches against {}".format(len(ours), len(theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("names", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--record", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        write(options.record, pickle.dumps(read_all(options.names, functools.partial(print, flush=True))))
        os._exit(0)
    release = os.environ.get("CNTK27", os.path.join(HERE, "cntk27"))
    release = os.path.abspath(release) if os.sep in release else release
    with tempfile.TemporaryDirectory() as folder:
        prepare(os.path.abspath(options.corpus), folder)
        command = [release, os.path.join(HERE, "check_readers.py"), folder, *options.names, "--record", "recorded"]
        with open("log", "w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            ours = read_all(options.names)
            if process.wait():
                log.seek(0)
                sys.exit("CNTK 2.7 failed:\n" + log.read()[-2000:])
        with open("recorded", "rb") as file:
            theirs = pickle.load(file)
        os.chdir(HERE)
    differences = {name: difference(ours[name], theirs[name]) for name in ours}
    for name in filter(differences.get, ours):
        print("{}: {}".format(name, differences[name]))
    matches = list(differences.values()).count(None)
    print("{} of {} ways of reading match".format(matches, len(ours)))
    return int(matches < len(ours) or not ours)


if __name__ == "__main__":
    sys.exit(main())

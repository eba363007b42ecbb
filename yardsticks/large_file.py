"""Show that a file ten times as large takes ten times as long and no more memory.

    python yardsticks/large_file.py [--gigabytes 2] [--cap 1024] [--window 3] [--folder DIR]

It writes CNTK text, and sweeps a tenth of it and then the whole, shuffled, each in a process of its own. The cap is a
limit on that process's data segment, which counts all private memory. It needs Linux, and removes the files at the end.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

WIDTH, WORDS, STEPS = 60, 50000, 10
SEQUENCES_AT_ONCE = 500


def generate(path, size):
    """Write about `size` bytes of sequences with a dense and a sparse stream, and give their number."""
    random = np.random.default_rng(0)
    lines = [
        f" |x {' '.join(f'{value:.3f}' for value in random.normal(size=WIDTH))} |w {random.integers(WORDS)}:1\n"
        for _ in range(SEQUENCES_AT_ONCE * STEPS)
    ]
    count = 0
    with open(path, "w") as file:
        while file.tell() < size:
            file.write("".join(str(count + at // STEPS) + line for at, line in enumerate(lines)))
            count += SEQUENCES_AT_ONCE
    return count


def sweep(path, cap, window):
    resource.setrlimit(resource.RLIMIT_DATA, (cap << 20, cap << 20))
    from cntk.device import cpu
    from cntk.io import CTFDeserializer, MinibatchSource, StreamDef

    started, sequences = time.perf_counter(), 0
    streams = {"x": StreamDef("x", WIDTH), "w": StreamDef("w", WORDS, is_sparse=True)}
    source = MinibatchSource(CTFDeserializer(path, streams), max_sweeps=1, randomization_window_in_chunks=window)
    while minibatch := source.next_minibatch(2048, device=cpu()):  # Looking for a GPU would load PyTorch.
        sequences += minibatch[source.streams.x].num_sequences
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(sequences, time.perf_counter() - started, time.process_time(), peak / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--cap", type=int, default=1024, help="in MiB")
    parser.add_argument("--window", type=int, default=3, help="in chunks of 32 MiB")
    parser.add_argument("--folder", help="where the files are written")
    parser.add_argument("--sweep", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sweep:
        return sweep(options.sweep, options.cap, options.window)
    command = [sys.executable, __file__, "--cap", str(options.cap), "--window", str(options.window), "--sweep"]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = os.path.join(folder, "large.ctf")
        # The first, small file only fills the cache of machine code, so that compiling is not measured.
        for size in (4e6, options.gigabytes * 1e8, options.gigabytes * 1e9):
            written = generate(path, size)
            result = subprocess.run([*command, path], stdout=subprocess.PIPE, text=True)
            if result.returncode:
                return f"The sweep of {size / 1e9:g} GB failed under a cap of {options.cap} MiB."
            read, seconds, processor, peak = map(float, result.stdout.split())
            if read != written:
                return f"{written} sequences were written but {read:.0f} were read."
            if size != 4e6:
                print(
                    f"{os.path.getsize(path) / 1e9:5.2f} GB, {written:7d} sequences: {seconds:6.1f} s, "
                    f"{processor:6.1f} s of processor time, peak {peak:4.0f} MiB under a cap of {options.cap}",
                    flush=True,
                )
    return 0


if __name__ == "__main__":
    sys.exit(main())

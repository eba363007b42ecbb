"""Sources inside other programs: threads, forks, Ctrl-C, dropping, and damaged caches."""

import gc
import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk._readers.deserializer import Deserializer
from cntk.io import ImageDeserializer, MinibatchSource, MinibatchSourceFromData, StreamDef, transforms
from tests.helpers import interrupted
from tests.readers import record_orders
from tests.readers.helpers import drain, numbered, numbers, put, text

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")


@pytest.fixture(params=["file", "truncated", "user", "images"])
def make_source(request, tmp_path):
    if request.param == "user":
        return lambda: record_orders.open_source(tmp_path, "user", "window of chunks")
    if request.param != "images":
        deserializer, length = numbered(tmp_path / "a.ctf", [1, 3, 2] * 4, 40), 2 * (request.param == "truncated")
        return lambda: MinibatchSource(deserializer, 48, randomization_window_in_chunks=2, truncation_length=length)
    import zipfile

    import cv2

    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for i in range(10):
            archive.writestr(f"{i}.png", cv2.imencode(".png", np.arange(i, i + 48, dtype=np.uint8).reshape(4, 4, 3))[1])
    path = put(tmp_path / "map.txt", "".join(f".../a.zip@/{i}.png\t0\n" for i in range(10)))
    streams = {"x": StreamDef("image", transforms=[transforms.crop("randomside", 2)])}
    return lambda: MinibatchSource(ImageDeserializer(path, streams), max_sweeps=2)


def open_files(folder):
    return [link for link in Path("/proc/self/fd").iterdir() if os.path.realpath(link).startswith(str(folder))]


@on_linux
def test_a_forked_child_and_its_parent_both_read_the_rest(make_source):
    wanted, context = drain(make_source(), 4), multiprocessing.get_context("fork")
    for steps in 0, 1, 4:
        source, (receiver, sender) = make_source(), context.Pipe(False)
        for _ in range(steps):
            numbers(source, 4)
        child = context.Process(target=lambda own, line: line.send(drain(own, 4)), args=(source, sender))
        child.start()
        try:
            assert drain(source, 4) == wanted[steps:]
            assert receiver.poll(60) and receiver.recv() == wanted[steps:]
        finally:
            child.kill()
            child.join()


def test_threads_that_share_a_source_get_each_minibatch_once(make_source):
    source = make_source()
    with ThreadPoolExecutor(3) as pool:
        found = [minibatch for part in pool.map(drain, [source] * 3, [4] * 3) for minibatch in part]
    assert sorted(found) == sorted(drain(make_source(), 4))


@on_linux
def test_a_dropped_source_leaves_no_file_thread_or_deserializer(make_source, tmp_path):
    def alive():
        return [weakref.ref(one) for one in gc.get_objects() if type(one).__mro__.count(Deserializer)]

    gc.collect()
    gc.disable()
    try:
        before, source = len(alive()), make_source()
        minibatch = source.next_minibatch(4)
        del source
        assert not open_files(tmp_path) and len(alive()) == before
        assert not [thread for thread in threading.enumerate() if thread.name == "cntk-reader"]
        assert minibatch
    finally:
        gc.enable()


@on_linux
def test_a_source_that_has_met_a_mistake_is_freed_too(tmp_path):
    gc.disable()
    try:
        for size in 1, 3:
            source = MinibatchSource(text(put(tmp_path / "a.ctf", "|x 1\n|x ?\n|x ?\n"), 5, x=1), randomize=False)
            try:
                assert numbers(source, size) == [1]
            except ValueError:
                assert size == 3
            del source
            assert not open_files(tmp_path)
    finally:
        gc.enable()


def check_every_moment(make_source, steps, stride):
    wanted = drain(make_source(), 4)[steps:]
    for moment in itertools.count(0, stride):
        source = make_source()
        for _ in range(steps):
            numbers(source, 4)
        if not interrupted(lambda source=source: source.next_minibatch(4), moment, ("call", "c_return")):
            assert moment > 10
            return
        assert drain(source, 4) == wanted, moment


@pytest.mark.parametrize("steps", [0, 5])
def test_ctrl_c_in_a_read_loses_and_repeats_nothing(make_source, steps):
    check_every_moment(make_source, steps, 29)


def test_ctrl_c_in_a_read_of_arrays_loses_nothing():
    class Arrays(MinibatchSourceFromData):
        def next_minibatch(self, size, *_):
            return super().next_minibatch(size)

    check_every_moment(lambda: Arrays({"x": np.arange(10.0)[:, None]}, 20), 1, 1)


def test_a_thread_reads_after_the_main_one_has_ended_and_the_environment_stays(tmp_path):
    import cv2

    put(tmp_path / "a.png", cv2.imencode(".png", np.zeros((2, 2, 3), np.uint8))[1].tobytes())
    put(tmp_path / "map.txt", "a.png\t0\n" * 3), put(tmp_path / "a.ctf", "|x 1\n" * 3)
    script = """if True:
        import os, threading
        from cntk.io import *

        def read():
            threading.main_thread().join()
            before = dict(os.environ)
            images = ImageDeserializer("map.txt", {"image": StreamDef("image")})
            source = MinibatchSource([images, CTFDeserializer("a.ctf", {"x": StreamDef("x", 1)})], max_sweeps=1)
            print([len(source.next_minibatch(2)) for _ in range(3)], os.environ == before)

        threading.Thread(target=read).start()
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout == "[2, 2, 0] True\n", done.stderr


def test_a_session_goes_on_after_ctrl_c_with_each_sample_trained_on_once(tmp_path):
    deserializer = text(put(tmp_path / "a.ctf", "".join(f"|x {i}:1\n" for i in range(6))), x=-6)

    def make_session():
        source, held_out = (MinibatchSource(deserializer, max_sweeps=1) for _ in range(2))
        x, tally, tested = C.input_variable(6), C.parameter(6, init=0), []
        loss = -C.reduce_sum(x * tally)
        trainer = C.Trainer(None, (loss, loss), C.sgd([tally], C.learning_parameter_schedule_per_sample(1)))
        validation = C.CrossValidationConfig(held_out, 2, 3, lambda *figures: tested.append(figures[2]))
        return C.training_session(trainer, source, 2, {x: source["x"]}, cv_config=validation), tally, tested

    for moment in itertools.count(0, 397):
        session, tally, tested = make_session()
        if not interrupted(session.train, moment, ("call", "c_return")):
            assert moment > 1000
            return
        session.train()
        assert tally.value.tolist() == [1] * 6 and set(tested) == {6}, moment

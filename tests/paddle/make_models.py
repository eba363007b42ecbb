"""Saves small models with the installed PaddlePaddle (1.8, 2.6 or 3), each with the results that Paddle computes.

    python tests/paddle/make_models.py FOLDER [NAME...]

Each model lands in FOLDER/FORMAT_NAME with an expected.npz, which yardsticks/check_paddle.py reads. A model has one
output for each variant of the ops in its family. The `vision_*` models, which are large, are saved only when named.
The tests read models.tar.xz, which holds what all three releases save:

    tar -C FOLDER --sort=name --owner=0 --group=0 --mtime=@0 -cJf tests/paddle/models.tar.xz .
"""

import importlib
import os
import sys

import numpy as np
import paddle

MAJOR = int(paddle.__version__.split(".")[0])
FORMAT = {1: "fluid", 2: "pdmodel", 3: "pir"}[MAJOR]


def keep_results(folder, feeds, results):
    arrays = {"in:" + name: value for name, value in feeds.items()}
    arrays.update(("out:" + str(index), np.array(value)) for index, value in enumerate(results))
    np.savez_compressed(os.path.join(folder, "expected.npz"), **arrays)


def save_fluid(folder, build):
    from paddle import fluid

    feeds, given = {}, {}

    def feed(name, value, free=(0,), steps=False):
        feeds[name] = value
        given[name] = fluid.create_lod_tensor(value, [[len(value)]], fluid.CPUPlace()) if steps else value
        shape = [None if axis in free else size for axis, size in enumerate(value.shape)]
        return fluid.data(name, shape, str(value.dtype), lod_level=int(steps))

    main, start, executor = fluid.Program(), fluid.Program(), fluid.Executor(fluid.CPUPlace())
    start.random_seed = 1
    with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard(), fluid.program_guard(main, start):
        outputs = build(feed, np.random.RandomState(0))
        executor.run(start)
        for parameter in main.all_parameters():
            tensor = fluid.global_scope().find_var(parameter.name).get_tensor()
            if not np.array(tensor).any():
                tensor.set(np.random.RandomState(1).rand(*parameter.shape).astype("float32"), fluid.CPUPlace())
        fluid.io.save_inference_model(folder, list(feeds), outputs, executor, main, params_filename="__params__")
        combined = "__params__" if main.all_parameters() else None
        program, _, fetches = fluid.io.load_inference_model(folder, executor, params_filename=combined)
        keep_results(folder, feeds, executor.run(program, given, fetches, return_numpy=False))
    drop_call_stacks(os.path.join(folder, "__model__"), fluid.proto.framework_pb2)


def save_static(folder, build):
    feeds = {}
    inputs = []

    def feed(name, value, free=(0,)):
        feeds[name] = value
        shape = [None if axis in free else size for axis, size in enumerate(value.shape)]
        inputs.append(paddle.static.data(name, shape, str(value.dtype)))
        return inputs[-1]

    paddle.enable_static()
    paddle.seed(1)
    static, prefix = paddle.static, os.path.join(folder, "inference")
    main, start, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.scope_guard(static.Scope()), paddle.utils.unique_name.guard(), static.program_guard(main, start):
        outputs = build(feed, np.random.RandomState(0))
        executor.run(start)
        static.save_inference_model(prefix, inputs, outputs, executor, program=main)
        program, _, fetches = static.load_inference_model(prefix, executor)
        keep_results(folder, feeds, executor.run(program, feeds, fetches, return_numpy=False))
    if MAJOR == 2:
        drop_call_stacks(prefix + ".pdmodel", paddle.base.proto.framework_pb2)


def drop_call_stacks(path, schema):
    """They are most of a file, and name folders of the machine that saved it."""
    with open(path, "rb") as file:
        program = schema.ProgramDesc.FromString(file.read())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [attribute for attribute in op.attrs if attribute.name == "op_callstack"]:
            op.attrs.remove(attribute)
    with open(path, "wb") as file:
        file.write(program.SerializeToString())


def main(folder, *names):
    models = importlib.import_module("models_fluid" if MAJOR == 1 else "models_current")
    for name in names or models.MODELS:
        target = os.path.join(folder, FORMAT + "_" + name)
        build = models.MODELS.get(name) or models.vision(name[len("vision_") :])
        (save_fluid if MAJOR == 1 else save_static)(target, build)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs a model in PaddlePaddle. This is a script for whichever Python has Paddle, from 3.7 on; we never import it.

Its arguments are the graph, the weights or "", a folder, and the inputs that are sequences. For each inN.npz in the
folder on which the model runs, it writes outN.npz.
"""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any

import numpy as np


def _run_fluid(graph: str, weights: str, feeds: dict[str, Any], sequences: list[str]) -> list[Any]:
    from paddle import fluid

    executor = fluid.Executor(fluid.CPUPlace())
    folder, name = os.path.split(graph)
    kept_in = os.path.relpath(weights, folder) if weights else None
    program, _, fetches = fluid.io.load_inference_model(folder, executor, name, kept_in)
    for name in sequences:
        feeds[name] = fluid.create_lod_tensor(feeds[name], [[len(feeds[name])]], fluid.CPUPlace())
    return executor.run(program, feeds, fetches, return_numpy=False)


def _run_predictor(graph: str, weights: str, feeds: dict[str, Any], sequences: list[str]) -> list[Any]:
    from paddle import inference

    is_split = not weights and os.path.basename(graph) == "__model__"
    config = inference.Config(os.path.dirname(graph)) if is_split else inference.Config(graph, weights)
    config.switch_ir_optim(False)
    config.disable_glog_info()
    if hasattr(config, "disable_mkldnn"):
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)
    for name, array in feeds.items():
        handle = predictor.get_input_handle(name)
        handle.copy_from_cpu(array)
        if name in sequences:
            handle.set_lod([[0, len(array)]])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def _main(graph: str, weights: str, folder: str, *sequences: str) -> None:
    import paddle

    run = _run_fluid if paddle.__version__.startswith("1.") else _run_predictor
    for name in sorted(os.listdir(folder)):
        try:
            results = run(graph, weights, dict(np.load(os.path.join(folder, name))), list(sequences))
        except Exception:  # Paddle's exceptions share no narrower base.
            traceback.print_exc()
        else:
            np.savez(os.path.join(folder, name.replace("in", "out")), *map(np.array, results))


if __name__ == "__main__":
    _main(*sys.argv[1:])

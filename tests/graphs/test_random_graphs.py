"""The random graphs of yardsticks/random_graphs: every path gives the interpreter's results, and files keep them."""

import numpy as np
import pytest

import cntk as C
from cntk._lower.lowering import lower
from cntk._native import job
from cntk._runtime.paths import on_path
from yardsticks.random_graphs import build, differences, observe
from yardsticks.random_graphs.builder import MOVES


def seen_on(path, seed, **sizes):
    with on_path(path):
        return observe(build(seed), **sizes)


@pytest.mark.parametrize("seed", range(60))
def test_paths_and_files_agree(seed, memory, tmp_path):
    expected = seen_on("interpreter", seed)
    assert differences(seen_on("native", seed), expected) == []
    graph = build(seed)
    graph.model.save(str(tmp_path / "model"))
    with on_path("tuned"):
        assert differences(observe(graph, C.load_model(str(tmp_path / "model"))), expected) == []


def test_those_graphs_use_every_move():
    used = {line.split()[0] for seed in range(60) for line in build(seed).moves}
    assert used == {function.__name__ for function, _ in MOVES}


def test_a_small_error_or_a_missing_gradient_is_a_difference():
    seen = observe(build(0))
    assert len(differences({**seen, "output 0": [piece + 1e-3 for piece in seen["output 0"]]}, seen)) == 1
    assert len(differences({**seen, "output 0": [piece * np.nan for piece in seen["output 0"]]}, seen)) == 1
    assert len(differences(dict(list(seen.items())[:-1]), seen)) == 1


def test_threads_share_the_lanes(memory, monkeypatch, three_threads):
    monkeypatch.setattr(job, "_WORK_FOR_A_THREAD", 1)
    expected = {seed: seen_on("interpreter", seed, batch=11) for seed in range(12)}
    for seed, wanted in expected.items():
        assert differences(seen_on("native", seed, batch=11), wanted) == []
    assert memory.blocks


def test_other_vector_widths(vector_width, memory):
    for seed in range(8):
        assert differences(seen_on("native", seed), seen_on("interpreter", seed)) == []
    assert memory.blocks


def trained(seed, path):
    """The parameters after some steps on sequences that go on from minibatch to minibatch."""
    graph = build(seed)
    loss = C.reduce_sum(C.tanh(graph.model.outputs[0]))
    if not loss.parameters:
        return {}
    trainer = C.Trainer(None, (loss, None), C.sgd(loss.parameters, 0.02))
    for step in range(4):
        feed = graph.feed(loss, batch=3, longest=2 + step)
        with on_path(path):
            trainer.train_minibatch(
                {
                    x: (data, [step == 0, True, step % 2 == 0]) if len(x.dynamic_axes) > 1 else data
                    for x, data in feed.items()
                }
            )
    return {place: [parameter.value] for place, parameter in enumerate(loss.parameters)}


def test_training_on_the_default_path(memory):
    for seed in range(30):
        # Of a continued sequence, some frames are no longer there to select.
        if not any(step.op == "Where" for step in lower(build(seed).model.outputs).instructions()):
            assert differences(trained(seed, "auto"), trained(seed, "interpreter")) == []
    assert memory.blocks

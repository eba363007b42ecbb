"""The action `train`."""

import itertools
import os
import secrets
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from recntk.brainscript.training.steps import Report
from tests.brainscript.running import X, Y, lay_out, logged, runner, sgd, weights

IN_ORDER = "reader=[randomize=false]"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lay_out()
    return runner(capsys)


def by_hand(minibatches, rate, keep, x=X, l2=0):
    """Momentum of unit gain. `rate` and `keep` are per sample."""
    w = speed = np.zeros((2, 2))
    for rows in minibatches:
        odds = np.exp(x[rows] @ w)
        gradient = x[rows].T @ (odds / odds.sum(1, keepdims=True) - Y[rows]) + l2 * len(rows) * w
        speed = keep ** len(rows) * speed + (1 - keep ** len(rows)) * rate * gradient
        w = w - speed
    return w


def cut(*bounds):
    return [np.arange(begin, end) % len(X) for begin, end in itertools.pairwise(bounds)]


def test_epochs_cut_one_stream_and_minibatches_end_with_a_sweep(run):
    log = run(IN_ORDER, sgd("epochSize=30; maxEpochs=2; L2RegWeight=0.01"))
    assert np.allclose(weights(), by_hand(cut(0, 16, 30, 40, 56, 60), 0.5 / 16, 0.9 ** (1 / 16), l2=0.01), atol=1e-6)
    assert logged(log, "totalSamplesSeen") == [30, 60] and "Training 4 parameters in 1 parameter tensors." in log
    assert sorted(os.listdir("out")) == ["net", "net.0", "net.1", "net.ckp"]
    assert log.endswith("COMPLETED.\n") and "WARNING" not in log
    assert "No further training is necessary." in run()


def test_statistics_are_computed_first(run):
    run(IN_ORDER, "hidden=MeanVarNorm (x)", sgd("maxEpochs=1; momentumPerMB=0"))
    assert np.allclose(weights(), by_hand(cut(0, 16, 32, 40), 0.5 / 16, 0, (X - X.mean(0)) / X.std(0)), atol=1e-6)


@pytest.mark.parametrize("options", ["gradUpdateType=FSAdaGrad", "AutoAdjust=[autoAdjustLR=searchBeforeEpoch]"])
def test_an_interrupted_run_resumes_to_the_same_weights(run, monkeypatch, options):
    arguments, steps = ["hidden=Dropout (x)", sgd(f"dropoutRate=0.3; {options}")], iter(range(7))
    run(*arguments, "modelPath=whole/net")
    with monkeypatch.context() as patch:
        patch.setattr(Report, "after_step", lambda *_: next(steps, None) is None and signal_interrupt())
        run(*arguments, status=130)
    assert "Loading network from 'out/net.2'" in run(*arguments)
    assert np.array_equal(weights(), weights("whole/net"))


def signal_interrupt():
    raise KeyboardInterrupt


def test_a_checkpoint_of_cntk_gives_its_counts(run):
    run()
    os.remove("out/net")
    words = "BCKP\0BLearnRate\0".encode("utf-16-le")
    Path("out/net.2.ckp").write_bytes(words + struct.pack("<Qdd", 1000, 0.1, 0.5))
    log = run()
    assert logged(log, "totalSamplesSeen") == [1040] and "written by CNTK" in log


def test_an_epoch_that_loses_is_done_again_at_a_lower_rate(run):
    adjust = "AutoAdjust=[autoAdjustLR=adjustAfterEpoch; learnRateDecreaseFactor=0.01]"
    log = run(
        IN_ORDER, sgd(f"learningRatesPerMB=0.1:50; momentumPerMB=0; minibatchSize=40; {adjust}"), "cvReader=$reader$"
    )
    assert "rolling back to) previous model with best training-criterion value: out/net.2" in log
    assert logged(log, "learningRatePerSample")[:4] == pytest.approx([0.0025, 1.25, 1.25, 0.0125])
    assert logged(log, "totalSamplesSeen")[:4] == [40, 80, 120, 120]


def test_the_best_model_is_kept_and_the_minibatch_grows(run):
    adjust = "AutoAdjust=[autoAdjustMinibatch=true; minibatchSizeTuningMax=64]"
    log = run("cvReader=$reader$", sgd(f"saveBestModelPerCriterion=true; learningRatesPerMB=0.01; {adjust}"))
    assert "Minibatch size adapted to 64." in log and "Best epoch for criterion 'ce' is 3" in log
    assert np.array_equal(weights("out/net_ce"), weights())


@pytest.mark.parametrize(
    "argument, message",
    [
        (sgd("learningRatesPerSample=1"), "not both"),
        (sgd("momentumPerMB=1"), "argument 2:1:13: Each value of momentumPerMB must be at least 0 and below 1."),
        (sgd("gradUpdateType=adam"), "can be None, AdaGrad"),
        ("train=[action=adapt]", "The action adapt is not supported"),
        ("command=trian", "Did you mean 'train'?"),
        ("reader=[input=[x=[dim=3]]]", "A sample of x has 3 values, but its input takes 2."),
        ("reader=[readerType=LMSequenceReader]", "readerType is 'LMSequenceReader'"),
        ("reader=[file=none.ctf]", "none.ctf"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(run, argument, message):
    assert message in run(argument, status=1).partition("EXCEPTION occurred")[2]
    assert not Path("out").exists()


def test_the_log_goes_to_its_file_and_warns_of_unknown_settings(run):
    run("stderr=logs/a", "timestamping=true", "doneFile=done", sgd("momentumPerMBs=0"))
    log = Path("logs/a_train.log").read_text()
    assert "'momentumPerMBs' in SGD has no effect. Did you mean 'momentumPerMB'?" in log
    assert log.endswith(": __COMPLETED__\n") and Path("done").exists()


def test_a_builder_that_hides_the_trained_model_is_warned_of(run):
    builder = "SimpleNetworkBuilder=[layerSizes=2:2; trainingCriterion=SquareError; evalCriterion=SquareError]"
    streams = "reader=[input={features={alias=x; dim=2; format=dense}; labels={alias=y; dim=2; format=dense}}]"
    run()
    assert "untrained network and not the model out/net" in run("command=test", builder, streams)


def test_a_trained_model_gives_the_logged_figures(run):
    log = run("command=train:test:choose", "choose={action=cv; crossValidationInterval=1:1:3}")
    scores = np.squeeze(C.load_model("out/net").find_by_name("z").eval(X[:, None]))
    loss = np.mean(np.log(np.exp(scores).sum(1)) - (scores * Y).sum(1))
    assert f"; ce = {loss:.5f}"[:-1] in log.partition("Final Results: Minibatch[1-1]: errs = ")[2]
    assert "Based on Err[1]: Best model = out/net with" in log


@pytest.mark.slow
def test_two_workers_learn_what_one_does(run):
    arguments = [sgd("ParallelTrain=[parallelizationMethod=DataParallelSGD; parallelizationStartEpoch=2]")]
    alone = run(*arguments, "modelPath=alone/net")
    job = dict(os.environ, PMI_SIZE="2", MPI_LOCALNRANKS="2", PMI_JOBID=secrets.token_hex(8))
    command = [sys.executable, "-m", "recntk", "run", "a.cntk", *arguments, "stderr=log"]
    workers = [subprocess.Popen(command, env=dict(job, PMI_RANK=str(rank))) for rank in range(2)]
    assert [worker.wait(200) for worker in workers] == [0, 0]
    assert np.allclose(weights(), weights("alone/net"), atol=1e-6)
    assert logged(Path("log.rank1").read_text(), "ce") == pytest.approx(logged(alone, "ce"), abs=1e-6)

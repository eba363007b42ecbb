"""What needs no second process."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import cntk as C
from cntk._base.launch import Launch, read_launch
from cntk._workers import rendezvous
from cntk._workers.collectives import Collectives
from cntk._workers.group import fair_threads
from cntk._workers.handshake import Purpose, Request, Verdict, decide, is_served
from cntk.train.distributed._data_parallel import QuantizedSum, pack, unpack
from tests.distributed.scenarios import Halving, Net, blocks, data, momentum, parallel
from tests.helpers import assert_close, noise

OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}
BATCH = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_NNODES": "2"}
SRUN = {**BATCH, "SLURM_PROCID": "2", "SLURM_LOCALID": "0", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3"}


@pytest.mark.parametrize(
    ("environment", "launch"),
    [
        ({}, Launch()),
        ({"RANK": "first", "WORLD_SIZE": "huge"}, Launch()),
        ({**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, Launch(3, 4, 1, 2)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}, Launch(1, 2, 0, 1)),
        ({**OPEN_MPI, "RANK": "5", "WORLD_SIZE": "8", "MASTER_ADDR": "localhost"}, Launch(5, 8, 5, None)),
        (BATCH, Launch()),
        ({**BATCH, "SLURM_STEP_ID": "4294967290"}, Launch()),
        ({**SRUN, "SLURM_PTY_PORT": "1"}, Launch()),
        ({**SRUN, "SLURM_STEP_NUM_NODES": "1"}, Launch(2, 3, 0, 3)),
        ({**SRUN, "PMI_RANK": "2", "PMI_SIZE": "3"}, Launch(2, 3, 0, 1)),
        ({**SRUN, **OPEN_MPI}, Launch(3, 4, 1, None)),
        ({"FLUX_TASK_RANK": "1", "FLUX_JOB_SIZE": "2", "FLUX_TASK_LOCAL_ID": "0"}, Launch(1, 2, 0, None)),
    ],
)
def test_launchers_are_recognized(environment, launch):
    assert read_launch(environment, strict=True) == launch


@pytest.mark.parametrize("environment", [{"PMIX_RANK": "1"}, {"ALPS_APP_PE": "3"}, {"WORLD_SIZE": "2", "RANK": "0"}])
def test_task_that_cannot_find_the_others_does_not_train_alone(environment):
    assert read_launch(environment) == Launch()
    with pytest.raises(RuntimeError, match=f"{next(iter(environment))} is .* one task of several"):
        read_launch(environment, strict=True)


@pytest.mark.parametrize("rank", ["2", "-1", ""])
def test_impossible_rank_is_named(rank):
    with pytest.raises(ValueError, match="PMI_RANK"):
        read_launch({"PMI_RANK": rank, "PMI_SIZE": "2"})


def test_several_machines_need_an_address(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(ValueError, match="need MASTER_ADDR and MASTER_PORT"):
        rendezvous.own_address(Launch(0, 2, 0, 1))


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("RECNTK_WORKER_TIMEOUT", "0.05")
    return rendezvous._private_folder() / f"{rendezvous.job_key()}-test"


@pytest.mark.parametrize("rank", [0, 1])
def test_missing_worker_is_named_even_if_a_killed_job_left_its_store(place, rank):
    place.mkdir()
    stale = torch.distributed.FileStore(str(place / "store"), -1)
    stale.multi_set(["here/0", "here/1"], ["yes", "yes"])
    with (
        pytest.raises(RuntimeError, match=rf"workers \[{1 - rank}\]"),
        rendezvous.open_store(Launch(rank, 2, rank, 2), "test"),
    ):
        pass
    assert not place.exists()


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_folder_that_others_can_enter_is_refused(place):
    place.parent.chmod(0o777)
    with pytest.raises(RuntimeError, match="not a private folder"), rendezvous.open_store(Launch(0, 2, 0, 2), "test"):
        pass


def test_jobs_meet_in_different_places(monkeypatch):
    keys = set()
    for job in "12":
        monkeypatch.setenv("PMIX_NAMESPACE", job)
        keys.add(rendezvous.job_key())
    for step in "01":
        for name, value in {**SRUN, "SLURM_STEP_ID": step}.items():
            monkeypatch.setenv(name, value)
        keys.add(rendezvous.job_key())
    assert len(keys) == 4


def test_cores_are_shared_unless_the_launcher_has_done_so():
    everywhere = list(range(16))
    assert fair_threads(8, everywhere, [everywhere] * 3) == 2
    assert fair_threads(8, everywhere[:8], [everywhere[:8], everywhere[8:]]) == 8
    assert fair_threads(2, [0, 1], [[0, 1]] * 4) == 1


def test_every_handshake_serves_someone_or_raises():
    """Otherwise all would call again for ever. A last block may be served to workers that then call again."""
    requests = [Request(purpose, learner) for purpose in Purpose for learner in (0, 1)]
    for answers in itertools.combinations_with_replacement(requests, 3):
        verdict, learner = decide(answers)
        assert verdict is Verdict.CLASH or any(is_served(own, verdict, learner) for own in answers), answers


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 8, 11, 16, 31])
def test_codes_survive_packing(bits):
    codes = torch.from_numpy(np.random.RandomState(0).randint(2**bits, size=(3, 13)))
    packed = pack(codes, bits)
    assert packed.shape[1] < 13 * 2 * bits / 8 + 1
    assert unpack(packed, bits, 13).tolist() == codes.tolist()


@pytest.mark.parametrize("bits", [1, 2, 5, 16, 31])
def test_what_rounding_loses_comes_later(bits):
    shapes = [(7, 5), (5,), (), (2, 3, 1), (3, 4)]
    sums = QuantizedSum([C.parameter(shape) for shape in shapes], Collectives(Launch()), bits)
    gradients = [torch.tensor(noise(*shape)) for shape in shapes[:-1]]
    steps = [sums.all_reduce([*gradients, None], "cpu") for _ in range(200)]
    means = [torch.stack(each).mean(0).numpy() for each in zip(*steps, strict=True)]
    assert_close(means, [*(each.numpy() for each in gradients), np.zeros((3, 4))], 0.06 / bits**2)
    assert len(steps[0][0][0].unique()) <= 2**bits


def test_script_that_is_alone_asks_for_its_rank_without_loading_pytorch():
    script = (
        "import sys, cntk as C, cntk.distributed as old; assert old is C.distributed is C.train.distributed; "
        "c = C.mpi_communicator(); c.barrier(); c.finalize(); "
        "print(c.rank(), c.num_workers(), c.is_main(), c.workers() == [c.current_worker()], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "0",
        "1",
        "True",
        "True",
        "False",
    ]


def test_learner_passes_on_its_rate_and_updates():
    weight = C.parameter(2, init=1)
    learner = parallel(C.sgd([weight], 0.5))
    learner.reset_learning_rate(0.25)
    assert learner.update({weight: np.array([4, 8])}, 2) and not learner.update({}, 0)
    assert (learner.learning_rate(), learner.total_number_of_samples_seen) == (0.25, 2)
    assert weight.value.tolist() == [0.5, 0]


@pytest.mark.parametrize("wrap", [parallel, lambda local: blocks(local, 100)])
@pytest.mark.parametrize("local", [momentum, lambda parameters: Halving(parameters, 1)])
def test_plain_checkpoint_goes_on_with_a_distributed_learner(wrap, local, tmp_path):
    plain, wrapped = Net(local), Net(lambda parameters: wrap(local(parameters)))
    plain.step(*data(5))
    plain.trainer.save_checkpoint(tmp_path / "model")
    wrapped.trainer.restore_from_checkpoint(tmp_path / "model")
    for net in (plain, wrapped):
        net.step(*data(6))
    assert wrapped.weights() == plain.weights()
    assert wrapped.trainer.total_number_of_samples_seen == 11


@pytest.mark.parametrize(
    ("saver", "reader", "message"),
    [(parallel, lambda local: local, "of a distributed learner"), (lambda local: blocks(local, 4), parallel, "block")],
)
def test_checkpoint_of_another_kind_is_refused(saver, reader, message, tmp_path):
    Net(lambda parameters: saver(momentum(parameters))).trainer.save_checkpoint(tmp_path / "model")
    with pytest.raises(RuntimeError, match=message):
        Net(lambda parameters: reader(momentum(parameters))).trainer.restore_from_checkpoint(tmp_path / "model")


@pytest.mark.parametrize(
    ("learners", "error", "message"),
    [
        (lambda p: parallel(momentum(p), use_async_buffered_parameter_update=True), RuntimeError, "must be False"),
        (lambda p: parallel(momentum(p), num_quantization_bits=0), ValueError, "num_quantization_bits"),
        (lambda p: parallel(parallel(momentum(p))), TypeError, "local learner"),
        (lambda p: blocks(momentum(p), 0), ValueError, "block_size"),
        (lambda p: blocks(momentum(p), 8, -1), ValueError, "time_constant"),
        (lambda p: [parallel(momentum(p[:1])), momentum(p[1:])], ValueError, "all distributed"),
        (lambda p: [parallel(momentum(p[:1])), parallel(momentum(p[1:]), 5)], ValueError, r"got \[0, 5\]"),
    ],
)
def test_bad_settings_are_refused(learners, error, message):
    with pytest.raises(error, match=message):
        Net(learners)

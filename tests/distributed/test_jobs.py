"""Real processes under real launchers, all on loopback. See scenarios.py for what they do."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.distributed import scenarios
from tests.helpers import assert_close

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "recorded.json").read_text())
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parents[1]), os.environ.get("PYTHONPATH")])),
    "OMP_NUM_THREADS": "1",
    "RECNTK_WORKER_TIMEOUT": "200",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HYDRA_IFACE": "lo",
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_job(launcher, folder, count, names):
    command = [*launcher, str(HERE / "scenarios.py"), str(folder), *names.split()]
    environment = {**ENVIRONMENT, "TMPDIR": str(folder)} if "torch.distributed.run" in launcher else ENVIRONMENT
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("torchrun")


@pytest.fixture(scope="module")
def torchrun(folder):
    flags = [
        "--nproc-per-node",
        "3",
        "--local-addr",
        "127.0.0.1",
        "--rdzv-backend",
        "c10d",
        "--rdzv-conf",
        "store_type=file",
    ]
    launcher = [sys.executable, "-m", "torch.distributed.run", *flags]
    return run_job(launcher, folder, 3, "steps sessions recorded resuming pieces uneven drift mistakes listening")


@pytest.fixture(scope="module")
def mpiexec(tmp_path_factory):
    if not shutil.which("mpiexec"):
        pytest.skip("needs mpiexec")
    launcher = ["mpiexec", "-n", "2", sys.executable]
    return run_job(launcher, tmp_path_factory.mktemp("mpiexec"), 2, "steps sessions uneven listening")


@pytest.fixture(params=["torchrun", "mpiexec"])
def workers(request):
    return request.getfixturevalue(request.param)


def agreed(workers, name):
    assert all(worker[name] == workers[0][name] for worker in workers)
    return workers[0][name]


@pytest.mark.parametrize("name", ["steps", "sessions"])
def test_workers_reach_the_weights_and_figures_of_one_process(workers, name, tmp_path):
    assert_close(agreed(workers, name), getattr(scenarios, name)(tmp_path))


def assert_as_recorded(results, count):
    for name, wanted in RECORDED[str(count)].items():
        assert_close(results[name], wanted, 2e-5)


def test_three_workers_give_what_cntk_gave(torchrun):
    assert_as_recorded(torchrun[0]["recorded"], 3)


def test_a_process_alone_gives_what_cntk_gave(tmp_path):
    assert_as_recorded(scenarios.recorded(tmp_path), 1)


@pytest.mark.parametrize("name", ["exact", "warm_up", "two_bits", "blocks"])
def test_resumed_job_ends_with_the_same_weights(torchrun, name):
    whole, resumed = agreed(torchrun, "resuming")[name]
    assert whole == resumed


def test_one_process_goes_on_from_the_checkpoint_of_three(torchrun, folder):
    net = scenarios.Net(lambda parameters: scenarios.parallel(scenarios.momentum(parameters)))
    net.trainer.restore_from_checkpoint(folder / "session")
    assert net.weights() == torchrun[0]["sessions"]["file"]
    assert net.trainer.total_number_of_samples_seen == 120


def test_every_frame_of_truncated_sequences_is_trained_on_once_and_in_its_context(torchrun, folder, tmp_path):
    wanted = [step + 1 for length in scenarios.PIECE_LENGTHS for step in range(length)]
    assert agreed(torchrun, "pieces") == [wanted, wanted]
    for name in "pieces1", "pieces1.ckp":
        shutil.copy(folder / name, tmp_path)
    assert scenarios.on_pieces(tmp_path) == wanted, "One process goes on from the checkpoint of three."


def test_block_momentum_ends_with_one_model_when_workers_run_out_of_data(workers):
    samples = sum((3 + rank) * (2 + 4 * rank) for rank in range(len(workers)))
    for name, (seen, *_, last) in agreed(workers, "uneven").items():
        assert seen == samples
        assert name.startswith("loop") or last == 5 * len(workers), "The last validation had every worker's samples."


def test_each_worker_has_its_own_dropout(torchrun):
    assert len({worker["drift"]["seed"] for worker in torchrun}) == 3


@pytest.mark.parametrize("name", ["parallel", "blocks"])
def test_workers_that_start_apart_go_on_from_the_first(torchrun, name):
    results = [worker["drift"][name] for worker in torchrun]
    agreed(results, "weights")
    assert [len(result["warnings"]) for result in results] == [1, 0, 0]
    assert "different weights" in results[0]["warnings"][0]


def test_every_worker_hears_of_a_mistake(torchrun):
    for rank, worker in enumerate(torchrun):
        errors = worker["mistakes"]
        assert "worker 0 is training, but worker 1 is at a barrier" in errors["out_of_step"]
        assert "scenarios.py" in errors["unwritable"]
        assert errors["unwritable"].startswith("Worker 0 could not write") == bool(rank)
        assert "float32[30, 6]" in errors["other_model"] and "float64[30, 6]" in errors["other_model"]


def test_job_leaves_no_meeting_place_behind(torchrun, folder):
    (private,) = folder.glob("recntk-workers*")
    assert not list(private.iterdir())


@on_linux
def test_workers_listen_on_loopback_only(workers):
    assert {address for worker in workers for address in worker["listening"]} == {"0100007F"}


@on_linux
def test_killed_worker_ends_the_job(tmp_path):
    """No launcher steps in here. The two meet at a port, as workers on two machines do."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    environment = {key: value for key, value in ENVIRONMENT.items() if key != "GLOO_SOCKET_IFNAME"} | job
    command = [sys.executable, str(HERE / "scenarios.py"), str(tmp_path), "killed"]
    survivor, victim = processes = [
        subprocess.Popen(command, env={**environment, "RANK": rank}, stderr=subprocess.PIPE, text=True) for rank in "01"
    ]
    try:
        errors = [process.communicate(timeout=180)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert (survivor.returncode, victim.returncode) == (1, -9), errors
    assert "RuntimeError: Worker 0 of 2 has lost contact with another worker" in errors[0].splitlines()[-1]
    assert json.loads((tmp_path / "0.json").read_text())["listening"] == ["0100007F"] * 2

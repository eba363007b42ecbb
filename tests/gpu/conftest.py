"""These tests need a GPU: a real one, or a stand-in that PyTorch shows as one."""

import sys

import pytest
import torch

import cntk as C
from tests.gpu import mock_graphs


@pytest.fixture(autouse=True)
def _needs_gpu(monkeypatch):
    if C.use_default_device() == C.cpu():
        pytest.skip("there is no GPU")
    monkeypatch.delenv("RECNTK_GPU", raising=False)


@pytest.fixture
def replays(monkeypatch):
    """Turns CUDA graphs on, with a mock on the stand-in. A list that grows by one for each replay."""
    monkeypatch.setenv("RECNTK_GPU", "graphs")
    if "pretend_device" in sys.modules:
        mock_graphs.install(monkeypatch)
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(None) or replay(graph))
    return calls

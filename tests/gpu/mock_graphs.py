"""CUDA graphs without CUDA. As with real ones, a replay repeats kernels on the same memory and runs no Python.

A recording leaves earlier tensors as they were and its own full of NaN, and refuses to read a number from one.
It does not show how graphs share memory, nor what cuDNN and cuBLAS allow while they are recorded.
"""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


class Graph:
    def __init__(self):
        self.calls = []

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, fresh, is_tracked in self.calls:
            # oneDNN's LSTM keeps what its backward pass needs only in this mode.
            with torch.set_grad_enabled(is_tracked):
                results = _tensors(op(*args, **kwargs))
            for place, result in zip(fresh, results, strict=False):
                place.copy_(result)


class _Recorder(TorchDispatchMode):
    def __init__(self, graph):
        super().__init__()
        self.graph, self.overwritten, self.made = graph, [], []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, kinds, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.overloadpacket in (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        # Batch normalization does not declare that it writes to its statistics.
        written = args[3:5] if op.overloadpacket is torch.ops.aten.native_batch_norm else args[: op._schema.is_mutable]
        self.overwritten += [(x.data, x.clone()) for x in _tensors(written)]
        result = op(*args, **kwargs)
        if not op.is_view:
            fresh = [] if op._schema.is_mutable else [x.data for x in _tensors(result)]
            plain = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.data, (args, kwargs))
            self.graph.calls.append((op, *plain, fresh, torch.is_grad_enabled()))
            self.made += fresh
        return result


@contextlib.contextmanager
def _record(graph, pool, stream, capture_error_mode):
    recorder = _Recorder(graph)
    try:
        with recorder:
            yield
    finally:
        for tensor, before in reversed(recorder.overwritten):
            tensor.copy_(before)
        for tensor in recorder.made:
            if tensor.is_floating_point():
                tensor.fill_(torch.nan)


def install(monkeypatch):
    for name, mock in {"CUDAGraph": Graph, "graph": _record, "graph_pool_handle": object}.items():
        monkeypatch.setattr(torch.cuda, name, mock)

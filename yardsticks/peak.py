#!/usr/bin/env python3
"""The share of this machine's peak rate of floating-point operations that the large workloads reach.

    python peak.py

The peak is the fastest of some large matrix products. A workload's operations are those of its products and direct
convolutions, as PyTorch counts them on the interpreter. Winograd's method does fewer, and so can pass 100%.
"""

import time

import more_workloads
import torch
import workloads
from torch.utils.flop_counter import FlopCounterMode

from cntk._runtime.paths import on_path

LARGE = [workloads.convnet, workloads.resnet, workloads.lstm, more_workloads.u_net, more_workloads.inception]


def fastest(call, seconds=2):
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    size = 2048
    x, weight = torch.rand(size, size), torch.rand(size, size)
    products = [lambda: x @ weight, lambda: x.numpy() @ weight.numpy()]
    peak = max(2 * size**3 / fastest(product) for product in products)
    print(f"peak: {peak / 1e9:.0f} GFLOP/s")
    for workload in LARGE:
        with on_path("interpreter"), FlopCounterMode(display=False) as counter:
            workload()()
        rate = counter.get_total_flops() / fastest(workload())
        print(f"{workload.__name__:12}{rate / 1e9:6.0f} GFLOP/s {rate / peak:5.0%}")


if __name__ == "__main__":
    main()

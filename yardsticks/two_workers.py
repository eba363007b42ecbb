#!/usr/bin/env python3
"""Time one training job with one worker on one thread, one on two threads, and two workers on one thread each.

    python two_workers.py [--steps N]

The job is a 784-512-512-10 network with momentum SGD, on minibatches of 2,048 samples that the workers share. Start-up
and a few first steps are not timed. The loss shows that all three runs do the same. The workers meet on loopback.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import time

MINIBATCH, WARM_UP = 2048, 5


def work(steps):
    import numpy as np

    import cntk as C

    C.try_set_default_device(C.cpu())
    rank, count = C.Communicator.rank(), C.Communicator.num_workers()
    random = np.random.RandomState(0)
    pixels = random.randn(4, MINIBATCH, 784).astype(np.float32)
    labels = np.eye(10, dtype=np.float32)[pixels[..., :10].argmax(-1)]
    x, y = C.input_variable(784), C.input_variable(10)
    own = [{x: a[rank::count].copy(), y: b[rank::count].copy()} for a, b in zip(pixels, labels)]
    model = C.layers.Sequential([C.layers.Dense(512, C.relu), C.layers.Dense(512, C.relu), C.layers.Dense(10)])(x)
    learner = C.data_parallel_distributed_learner(C.momentum_sgd(model.parameters, 0.02, 0.9))
    trainer = C.Trainer(model, C.cross_entropy_with_softmax(model, y), learner)
    for step in range(WARM_UP + steps):
        if step == WARM_UP:
            began = time.perf_counter()
        trainer.train_minibatch(own[step % len(own)])
    if rank == 0:
        print(json.dumps([time.perf_counter() - began, trainer.previous_minibatch_loss_average]))
    C.Communicator.finalize()


def run(workers, threads, steps):
    """The seconds and the last loss. The variables are those that an MPI launcher sets."""
    job = dict(os.environ, PMI_SIZE=str(workers), MPI_LOCALNRANKS=str(workers), PMI_JOBID=secrets.token_hex(8))
    job.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads), RECNTK_WORKER_TIMEOUT="60")
    command = [sys.executable, __file__, "--work", "--steps", str(steps)]
    processes = [
        subprocess.Popen(command, env=dict(job, PMI_RANK=str(rank)), stdout=subprocess.PIPE) for rank in range(workers)
    ]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit("A worker failed.")
    return json.loads(outputs[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.steps)
    print("workers  threads each  seconds  speed-up  last loss")
    alone = None
    for workers, threads in ((1, 1), (1, 2), (2, 1)):
        seconds, loss = run(workers, threads, options.steps)
        alone = alone or seconds
        print(f"{workers:7}  {threads:12}  {seconds:7.2f}  {alone / seconds:8.2f}  {loss:9.4f}", flush=True)


if __name__ == "__main__":
    main()

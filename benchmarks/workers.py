"""Times the training steps of overhead.py in processes of their own, for candidates that cannot share one.

A worker is this file as a script. It stays in one block, and answers each line of its input with the seconds of a step.
The machine's speed drifts by several percent within a second, so the workers take short turns on one core.
"""

import contextlib
import os
import subprocess
import sys

import overhead
import torch
from harness import Times, clock, machine

import torchsan

MODELS = {"tiny MLP": "tiny_mlp", "CNN with batch norm": "cnn", "transformer encoder": "transformer"}
AFTER = "after a block"
BLOCKS = {"watch": torchsan.watch, "protect": torchsan.protect}
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**31), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
"""Whether glibc gives a step's memory back is chance, and its page faults can set two equal processes 17% apart."""


def race_workers(model, candidates, rounds):
    """`candidates` gives each one's way, and its environment variables.

    A way is "plain", one of `BLOCKS`, `AFTER` or `overhead.START`.
    """
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    names = list(candidates)
    samples = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(start(model, *candidates[name])) for name in names}
        for turn in range(-1, rounds):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                print(file=workers[name].stdin, flush=True)
                samples[name] += [float(workers[name].stdout.readline())] * (turn >= 0)
    return Times(samples)


def start(model, way, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | KEEP_FREED_MEMORY | variables
    return subprocess.Popen([sys.executable, __file__, model, way], env=environment, text=True, **pipes)


def workers_machine():
    torch.set_num_threads(1)  # as in the processes that were timed
    return machine()


def serve(model_name, way):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, inputs, calls = getattr(overhead, model_name)()
    step = overhead.training_step(model, inputs)
    if way == overhead.START:
        for _ in sys.stdin:
            with torchsan.watch():
                print(clock(step, calls=overhead.FIRST_STEPS), flush=True)
        return
    for block in BLOCKS.values() if way == AFTER else ():
        with block():
            step()
    with BLOCKS.get(way, contextlib.nullcontext)():
        clock(step, calls=overhead.FIRST_STEPS)
        for _ in sys.stdin:
            print(clock(step, calls=calls // 4), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])

"""What each way of tracing costs a training step, inside a block and after one.

python benchmarks/tracers.py [--rounds 21]

A process has one tracer, so each way has a process of its own, and they take turns with one that never enters a block.
"""

import argparse
import contextlib
import os
import subprocess
import sys

from harness import Times, clock, duration, machine, table

MODELS = {"tiny MLP": "tiny_mlp", "CNN with batch norm": "cnn", "transformer encoder": "transformer"}
TRACERS = ("fast", "portable")
BLOCKS = ("watch", "protect", "after")


def serve():
    """For each line that names a model and a block, print the seconds of one step."""
    import overhead
    import torch

    import torchsan

    torch.set_num_threads(1)
    steps = {}
    for line in sys.stdin:
        name, block = line.split()
        if name not in steps:
            model, inputs, calls = getattr(overhead, name)()
            steps[name] = overhead.training_step(model, inputs), calls
        step, calls = steps[name]
        with getattr(torchsan, block)() if block in ("watch", "protect") else contextlib.nullcontext():
            clock(step, calls=overhead.FIRST_STEPS if block == "watch" else 1)
            print(clock(step, calls=calls), flush=True)


def start(**variables):
    command = [sys.executable, __file__, "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)


def measure(ways, model, rounds):
    """`ways` gives each candidate's process and block."""
    names = list(ways)
    samples = {name: [] for name in names}
    for turn in range(-1, rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            process, block = ways[name]
            print(model, block, file=process.stdin, flush=True)
            samples[name] += [float(process.stdout.readline())] * (turn >= 0)
    return Times(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
        return
    with contextlib.ExitStack() as processes:
        ways = {"plain": (processes.enter_context(start()), "plain")}
        for tracer in TRACERS:
            process = processes.enter_context(start(TORCHSAN_TRACER=tracer))
            ways |= {f"{tracer} {block}": (process, block) for block in BLOCKS}
        rows = []
        for name, model in MODELS.items():
            times = measure(ways, model, options.rounds)
            for tracer in TRACERS:
                ratios = [times.ratio(f"{tracer} {block}", "plain") for block in BLOCKS]
                rows.append([name, tracer, duration(times.median("plain")), *ratios])
    import torch

    torch.set_num_threads(1)  # as in the processes that were timed
    print(machine(), table(["time", "tracer", "plain", "watch", "protect", "after a block"], rows), sep="\n\n")


if __name__ == "__main__":
    main()

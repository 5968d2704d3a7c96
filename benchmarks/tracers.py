"""What each way of tracing costs a training step, inside a block and after one.

python benchmarks/tracers.py [--rounds 101]

Each candidate has a process of its own, and they take turns with one that never enters a block.
"""

import argparse

from harness import duration, table
from workers import AFTER, BLOCKS, MODELS, race_workers, workers_machine

TRACERS = ("fast", "portable")
WAYS = (*BLOCKS, AFTER)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=101)
    options = parser.parse_args()
    candidates = {(tracer, way): (way, {"TORCHSAN_TRACER": tracer}) for tracer in TRACERS for way in WAYS}
    rows = []
    for name, model in MODELS.items():
        times = race_workers(model, {"plain": ("plain", {}), **candidates}, options.rounds)
        for tracer in TRACERS:
            ratios = [times.ratio((tracer, way), "plain") for way in WAYS]
            rows.append([name, tracer, duration(times.median("plain")), *ratios])
    print(workers_machine(), table(["time", "tracer", "plain", *WAYS], rows), sep="\n\n")


if __name__ == "__main__":
    main()

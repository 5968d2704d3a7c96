"""What watching and protecting add to whole training steps, beside PyTorch's own two tools and hooks that do nothing.

python benchmarks/overhead.py [--rounds 21] [--threads 1] [--device cpu]
"""

import argparse
import contextlib
import warnings

import torch
import torch.nn.functional as F
from harness import Times, clock, duration, machine, megabytes, peak_bytes, table
from loops import idle_hooks
from torch import nn

import torchsan

WAYS = {
    "plain": contextlib.nullcontext,
    "idle hooks": idle_hooks,
    "watch": torchsan.watch,
    "protect": torchsan.protect,
    "detect_anomaly": torch.autograd.detect_anomaly,
    "allow_mutation": torch.autograd.graph.allow_mutation_on_saved_tensors,
}
FIRST_STEPS = 20
"""The checks study the first steps of a loop closely, so these are timed apart."""
START = f"watch, first {FIRST_STEPS} steps"


def tiny_mlp():
    layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers), torch.randn(32, 32), 100


def cnn():
    layers = []
    for narrow, wide in (3, 32), (32, 32), (32, 64), (64, 64):
        stride = 2 if wide == 2 * narrow else 1
        layers += [nn.Conv2d(narrow, wide, 3, stride, 1), nn.BatchNorm2d(wide), nn.ReLU(inplace=True)]
    return (
        nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
        torch.randn(16, 3, 32, 32),
        4,
    )


def transformer():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 3)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(64 * 128, 10)), torch.randn(8, 64, 128), 4


def training_step(model, inputs):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
    labels = torch.randint(10, (len(inputs),), device=inputs.device)

    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        if inputs.device.type != "cpu":
            torch.accelerator.synchronize()

    return step


def measure(step, calls, rounds):
    """Each sample enters its block first, as a program does once, and then times whole steps."""
    names = list(WAYS)
    samples = {name: [] for name in [*names, START]}
    for turn in range(-1, rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            with WAYS[name]():
                first = clock(step, calls=FIRST_STEPS if name == "watch" else 1)
                seconds = clock(step, calls=calls)
            samples[name] += [seconds] * (turn >= 0)
            samples[START] += [first] * (turn >= 0 and name == "watch")
    return Times(samples)


def peak(step, way):
    with way():
        step()
        return peak_bytes(step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore")
    ratios, peaks, timed = [], [], [*list(WAYS)[1:], START]
    for name, build in {"tiny MLP": tiny_mlp, "CNN with batch norm": cnn, "transformer encoder": transformer}.items():
        torch.manual_seed(0)
        model, inputs, calls = build()
        step = training_step(model.to(options.device), inputs.to(options.device))
        times = measure(step, calls, options.rounds)
        ratios.append([name, duration(times.median("plain")), *(times.ratio(way, "plain") for way in timed)])
        peaks.append([name, *(megabytes(peak(step, way)) for way in WAYS.values())])
    print(machine(), table(["time", "plain", *timed], ratios), table(["peak memory", *WAYS], peaks), sep="\n\n")


if __name__ == "__main__":
    main()

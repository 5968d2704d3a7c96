"""Convolutions with other kernel functions, forward and backward: python benchmarks/convolution.py [--threads N]

Input 16x32x32x32, 32 filters of 3x3, padding 1. Every way is first checked against the fused path.
"""

import argparse
import os
import tempfile

import torch
import torch.nn.functional as F
from harness import clock, duration, machine, megabytes, peak_bytes, race, table

import torchsan


def l1(x, w):
    return -(x - w).abs()


OTHERS = {
    "(x - w) ** 2": (lambda x, w: (x - w) ** 2, "sum"),
    "exp(-0.7 * (x - w) ** 2) * tanh(w)": (lambda x, w: torch.exp(-0.7 * (x - w) ** 2) * torch.tanh(w), "sum"),
    'x + w, reduce="max"': (torch.add, "max"),
}


def ours(kernel_fn, reduce="sum", path="fused"):
    return lambda x, w: torchsan.conv2d(x, w, padding=1, kernel_fn=kernel_fn, reduce=reduce, path=path)


def with_cdist(x, w):
    distances = torch.cdist(F.unfold(x, 3, padding=1).mT, w.flatten(1), p=1)
    return -distances.mT.unflatten(2, x.shape[2:])


def broadcast(x, w):
    return l1(F.unfold(x, 3, padding=1)[:, None], w.flatten(1)[:, :, None]).sum(2).unflatten(2, x.shape[2:])


def loops(kernel_fn, reduce="sum"):
    """Two loops over the unfolded patches: the usual one, and one whose steps fit the cache."""
    reduction = torch.sum if reduce == "sum" else torch.amax

    def over_filters(x, w):
        patches = F.unfold(x, 3, padding=1)
        planes = [reduction(kernel_fn(patches, f), 1) for f in w.flatten(1)[:, :, None]]
        return torch.stack(planes, 1).unflatten(2, x.shape[2:])

    def over_samples_too(x, w):
        filters = w.flatten(1)[:, :, None].unbind()
        planes = [reduction(kernel_fn(patches, f), 0) for patches in F.unfold(x, 3, padding=1) for f in filters]
        return torch.stack(planes).reshape(len(x), len(w), *x.shape[2:])

    return {"loop over filters": over_filters, "loop over samples and filters": over_samples_too}


class Work:
    def __init__(self, batch):
        self.x = torch.randn(batch, 32, 32, 32, requires_grad=True)
        self.w = torch.randn(32, 32, 3, 3, requires_grad=True)
        self.grad = torch.randn(batch, 32, 32, 32)
        self.result_bytes = self.grad.nbytes + self.x.nbytes + self.w.nbytes

    def step(self, way):
        out = way(self.x, self.w)
        return out.detach(), *torch.autograd.grad(out, [self.x, self.w], self.grad)

    def report(self, title, ways, rounds):
        """The first way is the one that the others are set against."""
        base = next(iter(ways))
        first = {name: clock(self.step, way) for name, way in ways.items()}
        expected, extra = self.step(ways[base]), {}
        for name, way in ways.items():
            found = []
            extra[name] = peak_bytes(lambda way=way, found=found: found.extend(self.step(way))) - self.result_bytes
            for actual, wanted in zip(found, expected, strict=True):
                torch.testing.assert_close(actual, wanted, rtol=1e-3, atol=1e-3 * float(wanted.abs().mean()))
        times = race({name: lambda way=way: self.step(way) for name, way in ways.items()}, rounds=rounds, warmup=0)
        rows = [
            [name, duration(times.median(name)), times.ratio(name, base), megabytes(extra[name]), duration(first[name])]
            for name in ways
        ]
        print(f"\n{title}\n")
        print(
            table(["way", "time", "ratio (quartiles)", "memory above inputs and outputs", "first call"], rows),
            flush=True,
        )

    def compare_kernels(self, rounds):
        """The fused kernels, set against the squared one."""
        ways = {title: ours(*kernel) for title, kernel in OTHERS.items()} | {"-abs(x - w)": ours(l1)}
        times = race({name: lambda way=way: self.step(way) for name, way in ways.items()}, rounds=rounds, warmup=1)
        rows = [[name, duration(times.median(name)), times.ratio(name, "(x - w) ** 2")] for name in ways]
        print(table(["fused kernel", "time", "ratio (quartiles)"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which needs a C++ compiler")
    parser.add_argument("--fused-only", action="store_true", help="only set the fused kernels against each other")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    work = Work(options.batch)
    print(machine())
    if options.fused_only:
        work.compare_kernels(5 * options.rounds)
        return
    print("The first call of each fused kernel compiles it, into an empty cache. The very first also imports numba.")
    ways = {"fused": ours(l1), "tiled": ours(l1, path="tiled"), "unfold and cdist": with_cdist, **loops(l1)}
    work.report(
        "L1: -abs(x - w)",
        ways if options.no_compile else ways | {"torch.compile": torch.compile(broadcast)},
        options.rounds,
    )
    for title, kernel in OTHERS.items():
        work.report(title, {"fused": ours(*kernel), **loops(*kernel)}, options.rounds)
    ways = {"torchsan.conv2d": ours(torch.mul, path="auto"), "F.conv2d": lambda x, w: F.conv2d(x, w, padding=1)}
    work.report("The default kernel_fn", ways, 10 * options.rounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        main()

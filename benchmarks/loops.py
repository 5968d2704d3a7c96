"""What watching and protecting add to loops of small operations, as ratios of CPU time to plain PyTorch.

python benchmarks/loops.py [--rounds 7] [NAME ...]

Each sample opens a new block, so `watch` includes the close look at each line's first calls. "watch, later" is the same
loop once more in that block. "idle hooks" is a function mode and saved-tensor hooks that do nothing, which no checker
built on them can undercut.
"""

import argparse
import contextlib
import statistics
import time

import numpy as np
import torch
import torch.nn.functional as F
from harness import duration, machine, table
from torch import nn

import torchsan


def fill_a_buffer():
    buffer, row = torch.empty(3000, 16), torch.randn(16)
    for step in range(3000):
        buffer[step] = row


def element_by_element():
    a, b = torch.randn(50, 50), torch.zeros(50, 50)
    for i in range(50):
        for j in range(50):
            b[i, j] = a[i, j] * 2


def confusion_matrix():
    counts = torch.zeros(10, 10)
    for truth, guess in torch.randint(10, (2000, 2)):
        counts[truth, guess] += 1


def priorities():
    table = torch.zeros(2_000_000)
    for _ in range(300):
        table[torch.randperm(1000)[:8]] = torch.rand(8)


@torch.no_grad()
def key_value_cache():
    keys, values = torch.empty(2, 4, 200, 16), torch.empty(2, 4, 200, 16)
    project, x = nn.Linear(64, 192), torch.randn(2, 64)
    for t in range(200):
        query, keys[:, :, t : t + 1], values[:, :, t : t + 1] = project(x).view(2, 3, 4, 1, 16).unbind(1)
        x = F.scaled_dot_product_attention(query, keys[:, :, : t + 1], values[:, :, : t + 1]).reshape(2, 64)


def augmentation():
    for image in torch.rand(400, 3, 32, 32):
        x = F.pad(image.flip(-1), (4, 4, 4, 4))[:, 3:35, 5:37].mul(1.1).clamp_(0, 1)
        x[:, 4:9, 4:9] = 0
        for channel in range(3):
            x[channel].sub_(0.5).div_(0.2)


def recurrent_cell():
    cell, state = nn.GRUCell(16, 16), torch.zeros(4, 16)
    for x in torch.randn(500, 4, 16):
        state = cell(x, state)
    state.sum().backward()


def moving_average():
    slow, fast = list(torch.randn(200, 8)), [torch.randn(8) for _ in range(200)]
    for _ in range(10):
        for kept, new in zip(slow, fast, strict=True):
            kept.mul_(0.9).add_(new, alpha=0.1)


@torch.no_grad()
def inference():
    model, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(True), nn.LayerNorm(64), nn.Linear(64, 10)), torch.randn(8, 64)
    for _ in range(1000):
        model(x).argmax(1)


LOOPS = (
    fill_a_buffer, element_by_element, confusion_matrix, priorities, key_value_cache, augmentation, recurrent_cell,
    moving_average, inference,
)  # fmt: skip


def rollout():
    policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
    observations, actions, rewards = torch.zeros(400, 4), torch.zeros(400), torch.zeros(400)
    state = np.zeros(4, "f")
    for t in range(400):
        x = torch.from_numpy(state)
        with torch.no_grad():
            action = torch.distributions.Categorical(logits=policy(x)).sample()
        observations[t], actions[t], rewards[t] = x, action, 1.0
        state = state + action.item()


def soft_update():
    online, target = (nn.Sequential(*(nn.Linear(16, 16) for _ in range(4))) for _ in range(2))
    for _ in range(150):
        for new, old in zip(online.parameters(), target.parameters(), strict=True):
            old.data.copy_(0.01 * new.data + 0.99 * old.data)


def replay_buffer():
    states, rewards = torch.empty(5000, 8), torch.empty(5000, 1)
    for t in range(1000):
        states[t].copy_(torch.from_numpy(np.ones(8, "f")))
        rewards[t] = 1.0
        if t % 4 == 3:
            rows = torch.randint(t, (32,))
            (states[rows].sum() + rewards[rows].sum()).item()


@torch.no_grad()
def greedy_decoding():
    embed, cell, head = nn.Embedding(50, 32), nn.LSTMCell(32, 32), nn.Linear(32, 50)
    tokens, state = torch.zeros(2, 1, dtype=torch.long), None
    for _ in range(300):
        state = cell(embed(tokens[:, -1]), state)
        logits = head(state[0])
        logits[:, 0] = -1e9
        tokens = torch.cat([tokens, logits.argmax(1, keepdim=True)], 1)


def descent_by_hand():
    x, y, w = torch.randn(16, 4), torch.randn(16), torch.zeros(4, requires_grad=True)
    for _ in range(300):
        ((x @ w - y) ** 2).mean().backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
            w.grad.zero_()


def advantages():
    rewards, values, result = torch.rand(800, 4), torch.rand(801, 4), torch.zeros(800, 4)
    last = 0
    for t in reversed(range(800)):
        result[t] = last = rewards[t] + 0.99 * values[t + 1] - values[t] + 0.95 * last


def foreach_average():
    slow, fast = ([torch.randn(8) for _ in range(50)] for _ in range(2))
    for _ in range(200):
        torch._foreach_lerp_(slow, fast, 0.1)


def into_out():
    a, out = torch.eye(4), torch.empty(4, 4)
    for _ in range(3000):
        torch.add(a, a, out=out)


def repeated_finding():
    a, m = torch.eye(2), torch.eye(2)
    for _ in range(1000):
        torch.matmul(a, m, out=m)


MORE_LOOPS = (
    rollout, soft_update, replay_buffer, greedy_decoding, descent_by_hand, advantages, foreach_average, into_out,
    repeated_finding,
)  # fmt: skip


class Idle(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def idle_hooks():
    with Idle(), torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
        yield


WAYS = {"plain": contextlib.nullcontext, "idle hooks": idle_hooks, "watch": torchsan.watch, "protect": torchsan.protect}
COLUMNS = "idle hooks", "watch", "watch, later", "protect"


def cpu_time(loop):
    start = time.process_time()
    loop()
    return time.process_time() - start


def measure(loop, rounds):
    """The best time of each way. They take turns."""
    best = {}
    for _ in range(rounds):
        for name, way in WAYS.items():
            with way():
                for column in [name, "watch, later"] if name == "watch" else [name]:
                    best[column] = min(cpu_time(loop), best.get(column, float("inf")))
    return best


def rows_for(loops, rounds):
    times = {loop.__name__.replace("_", " "): measure(loop, rounds) for loop in loops}
    ratios = {name: [best[column] / best["plain"] for column in COLUMNS] for name, best in times.items()}
    rows = [[name, duration(times[name]["plain"]), *(f"{each:.1f}" for each in row)] for name, row in ratios.items()]
    means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    return [*rows, ["geometric mean", "", *(f"{each:.1f}" for each in means)]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("names", nargs="*", metavar="NAME")
    options = parser.parse_args()
    known = {loop.__name__: loop for loop in (*LOOPS, *MORE_LOOPS)}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no loop {unknown[0]!r}; choose from {', '.join(known)}")
    torch.set_num_threads(1)
    print(machine())
    for loops in [[known[name] for name in options.names]] if options.names else [LOOPS, MORE_LOOPS]:
        print("", table(["loop", "plain", *COLUMNS], rows_for(loops, options.rounds)), sep="\n")


if __name__ == "__main__":
    main()

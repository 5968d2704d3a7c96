import contextlib
import timeit
import unittest
from time import perf_counter as now

import torch

x = torch.ones(4)


@contextlib.contextmanager
def section(seconds):
    start = now()
    yield
    seconds.append(now() - start)


def first():
    x.mul(2)


def second(values):
    values.clamp(max=0)


timeit.timeit(first, number=2)
with section([]):
    torch.relu(x)
start = now()
for _ in range(2):
    second(x)
elapsed = now() - start
with unittest.TestCase().assertRaises(RuntimeError):
    x.unsqueeze(0)
    x.view(3)
print(x.sum())

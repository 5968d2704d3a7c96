import time

import torch


class Pointwise:
    def setup(self):
        self.x = torch.randn(3)

    def time_exp(self):
        self.x.exp()

    def time_neg(self):
        self.x.neg()


def test_shapes_that_fit():
    x = torch.randn(2, 3)
    x.view(6)
    x.view(3, 2)


def calls_per_millisecond(x):
    count, end = 0, time.monotonic() + 0.001
    while time.monotonic() < end:
        x.exp()
        count += 1
    return count, x.sum()


suite = Pointwise()
suite.setup()
suite.time_exp()
suite.time_neg()
test_shapes_that_fit()
calls_per_millisecond(torch.randn(3))

import functools

import torch


class Moments:
    def __init__(self, is_on):
        self.mean = self.square = torch.zeros(2) if is_on else None  # blamed by run

    @functools.wraps(torch.add)
    def add(self, x):
        self.mean += x
        self.square += x * x


moments = Moments(is_on=True)
moments.add(2.0)
print(moments.mean)

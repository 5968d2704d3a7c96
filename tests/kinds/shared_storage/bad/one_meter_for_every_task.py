import torch


class Meter:
    def __init__(self):
        self.total = torch.zeros(())

    def add(self, x):
        self.total += x


meters = [Meter()] * 2  # blamed by run
#> meters = [Meter() for _ in range(2)]
for task in range(2):
    meters[task].add(task + 1)
print([each.total for each in meters])

import torch
from torch import nn


def fill(items):
    items[:] = torch.zeros(2, 2)


sums = [torch.empty(0)] * 2
fill(sums)
sums[0] += 1

x, drop = torch.ones(2), nn.Dropout().eval()
x *= 2
y = drop(x)
x += y

averages = {}
for key, row in enumerate(torch.ones(3, 2)):
    averages.setdefault(key, row).lerp_(row, 0.1)

feature = torch.ones(2)
for each in [feature] * 2:
    nn.functional.relu(each, inplace=True)

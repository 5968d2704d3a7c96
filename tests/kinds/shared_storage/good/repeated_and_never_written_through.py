import torch
from torch import nn

states = [torch.zeros(2)] * 3
for at in range(3):
    states[at] = states[at] + at
    states[at] += 1

mask = torch.zeros(2)
masks = [mask] * 3
mask += 1
for each in masks:
    each.clamp_(max=0.5)

padding = [torch.zeros(2)] * 2
torch.stack(padding).add_(1)

only = [torch.zeros(2)] * 1
only[0] += 1

rows = list(torch.zeros(3, 2))
for row in rows:
    row += 1

layers = [nn.Linear(2, 2)] * 2
for layer in layers:
    layer.weight.data.normal_()

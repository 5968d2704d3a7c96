import torch
from torch import nn
from torch.nn.utils import prune

model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
prune.l1_unstructured(model[0], "weight", 0.5)
prune.remove(model[0], "weight")
weight = model[1].weight.data.t().flatten()
weight[weight.abs().argsort()[:3]] = 0
model[1].weight.data = weight.view(4, 2).t()
for p in model.parameters():
    wide = p.data.double()
    wide.mul_(16).round_().div_(16)
    p.data.copy_(wide)
kept = model[0].weight.data[[0, 2]]
kept.mul_(2)
small = nn.Linear(4, 2)
small.weight.data = kept
other = nn.Parameter(model[0].bias.data[[0, 2]].mul_(2))
print(small(torch.ones(4)))

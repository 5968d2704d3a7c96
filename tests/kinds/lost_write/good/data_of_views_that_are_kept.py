import torch
from torch import nn

flat = torch.zeros(4)
views = [flat[:2], flat[2:]]
views[0].data = torch.ones(2)
weight = nn.Parameter(torch.zeros(2))
weight.data = flat[2:]
upper = flat[2:]
upper.data = torch.ones(2)
print(views, weight, upper)

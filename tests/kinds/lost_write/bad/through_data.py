import torch
from torch import nn

layer = nn.Linear(3, 4)
pruned = torch.tensor([0, 2])
layer.weight[pruned].data.zero_()  # blamed by run and check
#> layer.weight.data[pruned] = 0
print(layer.weight)

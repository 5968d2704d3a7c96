import torch
from torch import nn

table = nn.Embedding(4, 2)
nn.init.zeros_(table.weight[[0, 1]])  # blamed by run and check
#> table.weight.data[:2] = 0
print(table.weight[0].abs().sum() > 0)

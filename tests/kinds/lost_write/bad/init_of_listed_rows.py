import torch
from torch import nn

table = nn.Embedding(6, 3)
new = torch.tensor([4, 5])
nn.init.zeros_(table.weight.data[new])  # blamed by run and check
#> table.weight.data[new] = 0
print(table.weight)

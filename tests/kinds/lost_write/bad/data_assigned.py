import torch
from torch import nn

table = nn.Embedding(6, 3)
table.weight[[1, 2]].data = torch.zeros(2, 3)  # blamed by run
#> table.weight.data[[1, 2]] = 0
print(table.weight)

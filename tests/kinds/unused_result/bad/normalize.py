import torch
from torch import nn
from torch.nn import functional as F

table = nn.Embedding(3, 2)
F.normalize(table.weight.data, dim=1)  # blamed by run and check
#> table.weight.data = F.normalize(table.weight.data, dim=1)
print(table(torch.tensor([0])))

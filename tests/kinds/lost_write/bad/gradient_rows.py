import torch
from torch import nn

table = nn.Embedding(6, 3)
optimizer = torch.optim.SGD(table.parameters(), lr=0.1)
table(torch.arange(6)).sum().backward()
table.weight.grad[[0, 1]].fill_(0)  # blamed by run and check
#> table.weight.grad[[0, 1]] = 0
optimizer.step()

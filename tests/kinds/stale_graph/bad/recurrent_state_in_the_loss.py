import torch
from torch import nn

head = nn.Linear(4, 1)
x = torch.randn(6, 4)
cell, h = nn.GRUCell(4, 4), torch.zeros(6, 4)
for _ in range(3):
    h = cell(x, h)  # blamed by run and check
    #> h = cell(x, h.detach())
    head(h).mean().backward()
print(cell.weight_hh.grad)

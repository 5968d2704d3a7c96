import torch
from torch import nn

cell, head = nn.LSTMCell(2, 3), nn.Linear(3, 1)
h, c, seen = torch.zeros(1, 3), torch.zeros(1, 3), 0
for x in torch.randn(3, 1, 2):
    h, c = cell(x, (h, c))  # blamed by run and check
    head(h).sum().backward()
    #+ h, c = h.detach(), c.detach()
    seen += len(x)

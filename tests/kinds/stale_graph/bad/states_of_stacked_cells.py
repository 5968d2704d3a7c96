import torch
from torch import nn

cells = nn.ModuleList([nn.LSTMCell(2, 2), nn.LSTMCell(2, 2)])
states = [None, None]
for x in torch.randn(3, 1, 2):
    for at, cell in enumerate(cells):
        states[at] = cell(x, states[at])  # blamed by run
        x = states[at][0]
    x.sum().backward()
    #+ states = [(h.detach(), c.detach()) for h, c in states]

import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(6, 4)
cell, state = nn.LSTMCell(4, 4), None
for _ in range(3):
    state = cell(net(x), state)  # blamed by run and check
    loss = head(state[0]).mean()
    loss.backward()
    #+ state = (state[0].detach(), state[1].detach())
print(cell.weight_hh.grad)

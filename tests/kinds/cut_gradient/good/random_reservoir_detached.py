#: exhaustive
import torch
from torch import nn

reservoir, readout = nn.RNN(4, 8), nn.Linear(8, 2)
optimizer = torch.optim.SGD([*reservoir.parameters(), *readout.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    states, _ = reservoir(x)
    loss = readout(states.detach()).square().mean()  # hinted by run
    loss.backward()
    optimizer.step()

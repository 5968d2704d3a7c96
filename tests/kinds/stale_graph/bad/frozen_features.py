import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(6, 4)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
features = net(x).tanh()  # blamed by run and check
for _ in range(3):
    optimizer.zero_grad()
    head(features).square().mean().backward()
    #+ features = features.detach()
    optimizer.step()

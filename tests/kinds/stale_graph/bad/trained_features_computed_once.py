import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)
optimizer = torch.optim.SGD(weights, lr=0.1)
features = net(x).tanh()  # blamed by run and check
for _ in range(2):
    optimizer.zero_grad()
    head(features).mean().backward()
    optimizer.step()

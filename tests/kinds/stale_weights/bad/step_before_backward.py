import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(6, 4)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
first, second = head(x).mean(), head(net(x)).mean()
first.backward()
optimizer.step()  # blamed by run and check
second.backward()

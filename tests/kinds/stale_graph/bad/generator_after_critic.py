import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(6, 4)
makes, judges = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (net, head))
fake = net(x).tanh()
head(fake).mean().backward()
judges.step()
(-head(fake)).mean().backward()  # blamed by run and check
makes.step()

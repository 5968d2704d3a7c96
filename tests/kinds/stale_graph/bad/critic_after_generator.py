import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(6, 4)
makes, judges = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (net, head))
for _ in range(2):
    fake = net(x).tanh()
    makes.zero_grad()
    (-head(fake)).mean().backward()
    makes.step()
    judges.zero_grad()
    head(fake).mean().backward()  # blamed by run and check
    #> head(fake.detach()).mean().backward()
    judges.step()

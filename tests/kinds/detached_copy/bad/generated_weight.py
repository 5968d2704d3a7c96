import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)
layer = nn.Linear(4, 4, bias=False)
optimizer = torch.optim.SGD(weights, lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    layer.weight.data = net(x[:4])  # blamed by run and check
    #> del layer.weight
    #+ layer.weight = net(x[:4])
    layer(x).square().mean().backward()
    optimizer.step()

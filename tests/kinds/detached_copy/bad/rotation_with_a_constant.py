import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)
optimizer = torch.optim.SGD(weights, lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    a = head.bias[0]
    turn = torch.tensor([[a.cos(), -a.sin()], [a.sin(), 1]])  # blamed by run
    #> turn = torch.stack([a.cos(), -a.sin(), a.sin(), a * 0 + 1]).view(2, 2)
    (net(x)[:, :2] @ turn).square().mean().backward()
    optimizer.step()

import torch
from torch import nn

net, code = nn.Linear(3, 1), torch.randn(3, requires_grad=True)
optimizer = torch.optim.SGD([code, *net.parameters()], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    code = code / code.norm()  # blamed by run and check
    net(code).sum().backward()
    optimizer.step()

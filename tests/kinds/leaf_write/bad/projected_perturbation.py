import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
delta = torch.zeros(6, 4, requires_grad=True)
for _ in range(2):
    net(x + delta).square().mean().backward()
    delta += delta.grad.sign()  # blamed by run and check
    #> delta.data += delta.grad.sign()
    delta.clamp_(-1.5, 1.5)  # blamed by check
    #> delta.data.clamp_(-1.5, 1.5)
    delta.grad = None
print(delta)

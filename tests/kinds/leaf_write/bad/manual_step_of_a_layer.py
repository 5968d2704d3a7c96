import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
for _ in range(2):
    net(x).square().mean().backward()
    net.weight -= 0.1 * net.weight.grad  # blamed by run and check
    #> net.weight.data -= 0.1 * net.weight.grad
    net.bias -= 0.1 * net.bias.grad  # blamed by check
    #> net.bias.data -= 0.1 * net.bias.grad

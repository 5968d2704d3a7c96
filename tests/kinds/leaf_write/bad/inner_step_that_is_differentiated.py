import torch
from torch import nn
from torch.nn import functional as F

net, x = nn.Linear(2, 1), torch.ones(3, 2)
fast = list(net.parameters())
gradients = torch.autograd.grad(F.linear(x, *fast).square().sum(), fast, create_graph=True)
for weight, gradient in zip(fast, gradients):
    weight -= 0.1 * gradient  # blamed by run and check
F.linear(x, *fast).sum().backward()

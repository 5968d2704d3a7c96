import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
total = 0
for _ in range(2):
    total = total + net(x).tanh().mean()  # blamed by run and check
    total.backward()

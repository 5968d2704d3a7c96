import torch
from torch import nn

net = nn.Linear(1, 1)
backup = [p.data for p in net.parameters()]  # blamed by run and check
#> backup = [p.data.clone() for p in net.parameters()]
for p in net.parameters():
    p.data.add_(100)
for p, old in zip(net.parameters(), backup):
    p.data.copy_(old)
print(net.bias > 50)

import torch
from torch import nn


def train(weight, optimizer):
    optimizer.zero_grad()
    weight.square().sum().backward()
    optimizer.step()


a, b = nn.Parameter(torch.ones(2)), nn.Parameter(torch.full((2,), 3.0))
first, second = (torch.optim.SGD([each], lr=0.1, momentum=0.9) for each in (a, b))
train(a, first)
second.load_state_dict(first.state_dict())  # blamed by run
#> second.load_state_dict(__import__("copy").deepcopy(first.state_dict()))
train(b, second)
train(a, first)
print(a, b)

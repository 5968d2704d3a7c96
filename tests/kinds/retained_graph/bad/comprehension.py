#: exhaustive
import torch
from torch import nn


def step(x):
    y = model(x)
    y.square().mean().backward()
    return y.abs().mean()


model = nn.Linear(3, 1)
spreads = [step(x) for x in torch.randn(10, 4, 3)]  # blamed by run
#> spreads = [step(x).detach() for x in torch.randn(10, 4, 3)]
print(spreads[0].requires_grad)

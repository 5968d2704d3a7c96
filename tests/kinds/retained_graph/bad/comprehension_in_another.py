#: exhaustive
import torch
from torch import nn


def step(model, x):
    y = model(x)
    y.square().backward()
    return y.abs()


def trial(model):
    sizes = [step(model, x) for x in torch.randn(10, 3)]  # blamed by run
    #> sizes = [step(model, x).detach() for x in torch.randn(10, 3)]
    return sizes[0].requires_grad


print([trial(model) for model in [nn.Linear(3, 1)]])

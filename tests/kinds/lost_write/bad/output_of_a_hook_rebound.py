import torch
from torch import nn


def scale(module, arguments, output):
    output = output * 2  # blamed by run


layer = nn.Linear(2, 2)
layer.register_forward_hook(scale)
layer(torch.ones(2)).sum().backward()

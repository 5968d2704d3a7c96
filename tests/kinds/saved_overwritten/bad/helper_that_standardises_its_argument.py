import torch
from torch import nn


def standardise(features):
    features -= features.detach().mean()  # blamed by run and check
    features *= 2
    print(features.shape)


layer = nn.Linear(3, 3)
hidden = layer(torch.randn(4, 3)).tanh()
#> hidden = layer(torch.randn(4, 3)).tanh().clone()
standardise(hidden)
hidden.square().sum().backward()
#: fix leaves it

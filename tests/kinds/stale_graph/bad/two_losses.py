import torch
from torch import nn

features = nn.Linear(2, 2)(torch.randn(4, 2)).tanh()
first, second = features.sum(), features.square().sum()
first.backward()
#> first.backward(retain_graph=True)
second.backward()  # blamed by run and check
#: fix leaves it

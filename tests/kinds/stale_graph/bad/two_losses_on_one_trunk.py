import torch
from torch import nn

features = nn.Linear(2, 2)(torch.randn(2)).tanh()
features.sum().backward()
#> features.sum().backward(retain_graph=True)
features.mean().backward()  # blamed by run and check
#: raises: second time
#: fix leaves it

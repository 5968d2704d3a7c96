import torch
from torch import nn

y = nn.Linear(2, 2)(torch.randn(2)).tanh()
y.sum().backward()
y.detach().zero_()

import torch
from torch import nn
from torch.nn import functional as F

w = torch.randn(3, requires_grad=True)
layer = nn.Linear(3, 1)
for x in torch.randn(5, 3):
    (w @ x).square().backward()
    w = torch.tensor(w - 0.1 * w.grad, requires_grad=True)
    layer.weight.data = F.normalize(layer.weight)
    layer.bias = nn.Parameter(layer.bias * 0.9)
    layer(x).sum().backward()

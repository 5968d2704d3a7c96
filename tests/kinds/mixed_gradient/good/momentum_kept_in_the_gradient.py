#: exhaustive
import torch
from torch import nn

layer, momentum = nn.Linear(4, 1, bias=False), torch.tensor(0.9)
for x in torch.randn(5, 5, 4):
    layer(x).square().mean().backward()
    with torch.no_grad():
        layer.weight -= 0.01 * layer.weight.grad
        layer.weight.grad *= momentum

import torch
from torch import nn

real, binary = torch.randn(2, requires_grad=True), nn.Parameter(torch.zeros(2))
for x in torch.randn(4, 2):
    binary.data = real.sign()
    (binary * x).sum().backward()
    with torch.no_grad():
        real -= 0.1 * binary.grad
    binary.grad = None

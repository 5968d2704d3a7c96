#: exhaustive
import torch
from torch import nn

weight = torch.ones(4, requires_grad=True)
for x in torch.randn(4, 5, 4):
    (x @ weight).square().mean().backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad  # blamed by run
        #+ weight.grad = None

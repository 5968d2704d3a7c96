#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
for batches in torch.randn(4, 3, 5, 4):
    for x in batches:
        model(x).square().mean().backward()
    for p in model.parameters():
        p.data.sub_(0.1 * p.grad / p.grad.norm())
        p.grad.zero_()

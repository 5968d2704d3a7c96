#: exhaustive
import torch
from torch import nn

model, x = nn.Linear(4, 2), torch.randn(5, 4)
delta = torch.zeros_like(x, requires_grad=True)
for _ in range(4):
    model.zero_grad()
    model(x + delta).sin().mean().backward()
    delta.data = (delta + 0.1 * delta.grad.sign()).clamp(-1, 1)  # blamed by run
    #+ delta.grad = None

#: exhaustive
import torch
from torch import nn

model, x = nn.Linear(3, 1), torch.randn(4, 3, requires_grad=True)
for _ in range(10):
    (gradient,) = torch.autograd.grad(model(x).square().sum(), x)
    x = x + 0.01 * gradient.sign()
print(x.detach())

#: exhaustive
import torch

weight = torch.zeros(3, requires_grad=True)
position = torch.zeros(3)
for _ in range(10):
    position = position + weight
    (position - 1).square().sum().backward()

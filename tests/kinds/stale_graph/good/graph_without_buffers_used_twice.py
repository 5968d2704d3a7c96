import torch

shifted = torch.ones(2, requires_grad=True) + 1
for _ in range(3):
    shifted.sum().backward()

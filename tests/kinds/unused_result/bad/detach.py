import torch

x = torch.randn(3, requires_grad=True)
target = x * 2
target.detach()  # blamed
(x - target).square().sum().backward()

import torch

x = torch.randn(3, requires_grad=True)
target = x * 2
target.detach()  # blamed by run and check
#> target = target.detach()
(x - target).square().sum().backward()

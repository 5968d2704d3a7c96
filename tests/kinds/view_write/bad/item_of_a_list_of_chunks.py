import torch

weight = torch.randn(2, 6, requires_grad=True)
parts = list((weight + 1).chunk(3, 1))
parts[0] *= 2  # blamed by run and check
#> parts[0] = 2 * parts[0]
torch.cat(parts).square().sum().backward()

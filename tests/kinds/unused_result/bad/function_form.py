import torch

x = torch.randn(4) * 3
torch.clamp(x, -1, 1)  # blamed by run and check
#> x = torch.clamp(x, -1, 1)
print(x.sum())

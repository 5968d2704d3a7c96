import torch

x = torch.randn(4) * 3
torch.clamp(x, -1, 1)  # blamed
print(x.sum())

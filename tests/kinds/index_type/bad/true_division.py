import torch

x, flat = torch.randn(3, 2), torch.tensor([1, 4])
x[flat / 2]  # blamed

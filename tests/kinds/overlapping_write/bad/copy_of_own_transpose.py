import torch

x = torch.randn(3, 3)
x.copy_(x.t())  # blamed

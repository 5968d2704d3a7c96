import torch

points = torch.randn(4, 3)
points -= points[0]  # blamed

import torch

best = torch.empty(2)  # blamed
best.scatter_reduce_(0, torch.tensor([0, 1, 1]), torch.randn(3), "amax")

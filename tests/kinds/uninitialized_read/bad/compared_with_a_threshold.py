import torch

best = torch.empty(3)  # blamed
torch.maximum(best, torch.ones(3))

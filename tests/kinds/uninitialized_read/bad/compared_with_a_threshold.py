import torch

best = torch.empty(3)  # blamed by run and check
torch.maximum(best, torch.ones(3))

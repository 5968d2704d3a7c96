import torch

torch.ones(3).masked_fill(torch.ones(3), 0.0)  # blamed

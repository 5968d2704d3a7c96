import torch

torch.zeros(2, 3).scatter_(1, torch.ones(2, 1), 1.0)  # blamed

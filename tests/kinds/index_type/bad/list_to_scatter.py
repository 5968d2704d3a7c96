import torch

torch.zeros(2, 3).scatter_(1, [[0], [1]], 1.0)  # blamed

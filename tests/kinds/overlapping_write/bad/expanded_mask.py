import torch

mask = torch.ones(1, 4).expand(2, 4)
mask[1, 2:] = 0  # blamed

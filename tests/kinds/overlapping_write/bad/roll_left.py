import torch

ring = torch.arange(8.0).view(2, 4)
ring[:, :-1].copy_(ring[:, 1:])  # blamed

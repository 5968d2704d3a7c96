import torch

out = torch.Tensor((2, 3))  # blamed
out[1, 2] = 1.0

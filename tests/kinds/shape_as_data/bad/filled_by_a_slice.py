import torch

bias = torch.Tensor((5,))  # blamed
bias[:] = 0.1

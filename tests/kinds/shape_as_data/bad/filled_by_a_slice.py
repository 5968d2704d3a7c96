import torch

bias = torch.Tensor((5,))  # blamed by run and check
#> bias = torch.empty((5,))
bias[:] = 0.1

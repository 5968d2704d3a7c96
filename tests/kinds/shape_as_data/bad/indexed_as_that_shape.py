import torch

out = torch.Tensor((2, 3))  # blamed by run
#> out = torch.zeros((2, 3))
out[1, 2] = 1.0

import torch

x = torch.arange(12.0).view(4, 3)
x[[1, 2], :2] = x[:2, :2]  # blamed by run
#> x[[1, 2], :2] = x[:2, :2].clone()

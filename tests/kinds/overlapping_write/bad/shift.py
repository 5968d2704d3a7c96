import torch

x = torch.arange(6.0)
x[1:] = x[:-1]  # blamed by run and check
#> x[1:] = x[:-1].clone()

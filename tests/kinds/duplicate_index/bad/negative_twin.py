import torch

x = torch.zeros(3)
x[[2, -1]] += 1  # blamed by run and check
#> x[2] += 2

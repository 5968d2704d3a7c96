import torch

x = torch.zeros(3)
x[[2, -1]] += 1  # blamed by run
#> x[2] += 2

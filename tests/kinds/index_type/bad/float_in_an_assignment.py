import torch

x = torch.zeros(3, 2)
x[torch.tensor([1.0]), 0] = 1  # blamed by run and check
#> x[1, 0] = 1

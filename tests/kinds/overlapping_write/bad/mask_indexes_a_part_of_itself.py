import torch

x = torch.tensor([2, 0, 1])
x[x] = torch.arange(3)  # blamed by run and check
#> x[x.clone()] = torch.arange(3)

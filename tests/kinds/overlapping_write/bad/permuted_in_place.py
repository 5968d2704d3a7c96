import torch

x = torch.arange(4.0)
x[torch.tensor([2, 0, 3, 1])] = x  # blamed by run
#> x[torch.tensor([2, 0, 3, 1])] = x.clone()

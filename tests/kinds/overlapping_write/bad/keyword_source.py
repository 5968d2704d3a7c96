import torch

x = torch.arange(12.0).view(3, 4)
x[:, 1:].add_(other=x[:, :-1])  # blamed by run and check
#> x[:, 1:].add_(other=x[:, :-1].clone())

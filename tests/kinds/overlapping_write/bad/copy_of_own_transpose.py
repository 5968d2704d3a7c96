import torch

x = torch.randn(3, 3)
x.copy_(x.t())  # blamed by run and check
#> x.copy_(x.t().clone())

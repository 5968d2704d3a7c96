import torch

a = torch.randn(3, 3)
a += a.T  # blamed by run and check
#> a = a + a.T

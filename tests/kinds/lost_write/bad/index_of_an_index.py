import torch

x = torch.randn(6, 4)
kept = torch.tensor([1, 3, 4])
x[kept][0] = 7.0  # blamed by run and check
#> x[1] = 7.0
print(x)

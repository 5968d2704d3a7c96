import torch

x = torch.zeros(1, 3).expand(2, 3)
#> x = torch.zeros(1, 3).repeat(2, 1)
x[0] = 1  # blamed by run and check
print(x.sum() == 6)

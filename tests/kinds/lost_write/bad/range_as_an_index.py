import torch

x = torch.zeros(3, 3)
x[range(3), range(3)].fill_(1.0)  # blamed by run and check
#> x.fill_diagonal_(1.0)
print(x)

import torch

x, y = torch.zeros(4, 2), torch.ones(2, 2)
torch.add(y, y, out=x[[0, 3]])  # blamed by run and check
#> x[[0, 3]] = y + y
print(x)

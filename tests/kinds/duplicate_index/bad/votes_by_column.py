import torch

x = torch.randn(6, 4)
columns = torch.tensor([0, 0, 3])
x[:, columns] -= torch.ones(6, 3)  # blamed by run and check
#> x -= torch.tensor([2.0, 0, 0, 1])
print(x)

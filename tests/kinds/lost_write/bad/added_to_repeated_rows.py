import torch

x = torch.randn(6, 4)
x[torch.tensor([1, 1, 2])].add_(1)  # blamed by run and check
#> x += torch.tensor([0, 2, 1, 0, 0, 0])[:, None]
print(x)

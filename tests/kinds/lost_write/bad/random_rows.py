import torch

x = torch.randn(6, 4)
x[torch.randperm(6)[:2]].add_(1)  # blamed by run and check
#> x[torch.randperm(6)[:2]] += 1
print(x, torch.rand(1))

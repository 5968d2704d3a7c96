import torch

sums = torch.zeros(1, 3).expand(2, 3)
#> sums = torch.zeros(1, 3).repeat(2, 1)
sums.scatter_add_(1, torch.tensor([[0], [2]]), torch.ones(2, 1))  # blamed by run and check

import torch

sums = torch.zeros(3)
sums.index_add(0, torch.tensor([0, 0, 2]), torch.ones(3))  # blamed by run and check
#> sums.index_add_(0, torch.tensor([0, 0, 2]), torch.ones(3))
print(sums.numpy())

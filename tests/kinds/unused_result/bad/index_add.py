import torch

sums = torch.zeros(3)
sums.index_add(0, torch.tensor([0, 0, 2]), torch.ones(3))  # blamed
print(sums.numpy())

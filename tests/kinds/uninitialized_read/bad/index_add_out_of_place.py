import torch

sums = torch.empty(3)  # blamed
sums.index_add(0, torch.tensor([0, 2]), torch.ones(2)).sum()

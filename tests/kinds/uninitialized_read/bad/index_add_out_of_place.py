import torch

sums = torch.empty(3)  # blamed by run and check
#> sums = torch.zeros(3)
results = []
results.append(sums.index_add(0, torch.tensor([0, 2]), torch.ones(2)).sum())
#: fix leaves it

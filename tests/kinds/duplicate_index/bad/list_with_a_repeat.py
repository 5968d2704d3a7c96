import torch

counts = torch.zeros(3)
counts[[0, 0, 1]] += 1  # blamed by run and check
#> counts += torch.tensor([2, 1, 0])
print(counts.sum() == 2)

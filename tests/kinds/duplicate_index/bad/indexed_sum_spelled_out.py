import torch

counts, bins = torch.zeros(3), torch.tensor([0, 0, 1])
counts[bins] = counts[bins] + 1  # blamed by run and check
#> counts += torch.tensor([2, 1, 0])
print(counts.sum() == 2)

import torch

counts, ids = torch.zeros(4), torch.tensor([2, 2, 1])
counts[ids] = counts[ids].add(1)  # blamed by run and check
#> counts += torch.tensor([0, 1, 2, 0])

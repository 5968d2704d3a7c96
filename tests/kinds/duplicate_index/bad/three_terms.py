import torch

counts, ids = torch.zeros(4), torch.tensor([2, 2, 1])
counts[ids] = counts[ids] + 1 + 0.5  # blamed by run and check
#> counts += 1.5 * torch.tensor([0, 1, 2, 0])

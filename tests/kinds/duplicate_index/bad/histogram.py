import torch

counts = torch.zeros(4)
counts[torch.tensor([0, 1, 1, 3])] += 1  # blamed by run and check
#> counts += torch.tensor([1, 2, 0, 1])

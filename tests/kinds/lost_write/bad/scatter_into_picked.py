import torch

hot, rows = torch.zeros(4, 3), torch.tensor([True, False, True, False])
hot[rows].scatter_(1, torch.tensor([[0], [2]]), 1.0)  # blamed by run and check
#> hot[[0, 2], [0, 2]] = 1.0
print(hot)

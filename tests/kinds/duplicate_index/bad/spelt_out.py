import torch

table, ids, gradient = torch.ones(5, 2), [1, 1, 3], torch.ones(3, 2)
table[ids] = table[ids] - 0.1 * gradient  # blamed by run and check
#> table -= 0.1 * torch.tensor([0, 2, 0, 1, 0])[:, None]

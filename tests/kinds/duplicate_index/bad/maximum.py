import torch

best, ids = torch.zeros(3), torch.tensor([0, 0, 2])
best[ids] = torch.maximum(best[ids], torch.tensor([5.0, 1.0, 2.0]))  # blamed by run
#> best = torch.tensor([5.0, 0.0, 2.0])
print(best)
#: fix leaves it

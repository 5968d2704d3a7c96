import torch

best = torch.empty(2)  # blamed by run
best.scatter_reduce_(0, torch.tensor([0, 1, 1]), torch.randn(3), "amax")
#> best.scatter_reduce_(0, torch.tensor([0, 1, 1]), torch.randn(3), "amax", include_self=False)
#: fix leaves it

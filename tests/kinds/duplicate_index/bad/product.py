import torch

survival, ids = torch.ones(4), torch.tensor([2, 2, 1])
survival[ids] *= torch.tensor([0.5, 0.25, 0.1])  # blamed by run
#> survival *= torch.tensor([1, 0.1, 0.125, 1])
#: fix leaves it

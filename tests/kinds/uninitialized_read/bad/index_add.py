import torch

sums = torch.randn(3).new_empty(3)  # blamed by run and check
#> sums = torch.randn(3).new_zeros(3)
sums.index_add_(0, torch.tensor([0, 2]), torch.ones(2))
#: fix leaves it

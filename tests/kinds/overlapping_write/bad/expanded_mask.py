import torch

mask = torch.ones(1, 4).expand(2, 4)
#> mask = torch.ones(1, 4).repeat(2, 1)
mask[1, 2:] = 0  # blamed by run and check

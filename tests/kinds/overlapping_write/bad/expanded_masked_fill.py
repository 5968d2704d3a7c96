import torch

mask = torch.zeros(1, 3).expand(2, 3)
#> mask = torch.zeros(1, 3).repeat(2, 1)
mask.masked_fill_(torch.tensor([[True, False, False], [False, False, True]]), -1e9)  # blamed by run

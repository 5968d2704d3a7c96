import torch

out = torch.zeros(3, requires_grad=True)
#> out = torch.zeros(3)
out[0] = 1.0  # blamed by run and check
#: raises: in-place

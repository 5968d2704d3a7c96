import torch

out = torch.Tensor((2, 2))  # blamed by run
#> out = torch.empty((2, 2))
torch.mm(torch.ones(2, 2), torch.ones(2, 2), out=out)
#: does no harm here: `out=` resizes it, with a warning

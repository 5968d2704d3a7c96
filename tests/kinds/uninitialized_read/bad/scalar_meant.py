import torch

scale = torch.Tensor(2)  # blamed by run and check
#> scale = torch.tensor(2.0)
torch.ones(2) * scale
#: fix leaves it

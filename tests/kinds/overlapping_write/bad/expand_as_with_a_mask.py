import torch

x = torch.tensor([[1.0, -1.0], [-1.0, -1.0]])
weights = torch.ones(1).expand_as(x)
#> weights = torch.ones(1).expand_as(x).clone()
weights[x > 0] = 5.0  # blamed by run

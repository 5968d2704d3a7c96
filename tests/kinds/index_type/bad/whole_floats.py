import torch

x = torch.randn(6, 4)
picked = x.gather(1, torch.full((6, 1), 2.0))  # blamed by run
#> picked = x[:, 2:3]
print(picked)

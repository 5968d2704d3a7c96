import torch

points = torch.randn(4, 3)
points -= points[0]  # blamed by run
#> points -= points[0].clone()

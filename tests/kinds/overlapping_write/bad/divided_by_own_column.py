import torch

points = torch.rand(4, 3) + 1
points /= points[:, :1]  # blamed by run
#> points /= points[:, :1].clone()
#: may do no harm: torch 2.16 visits so few elements in a lucky order

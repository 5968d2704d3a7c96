import torch

joints = torch.randn(2, 5, 3)
joints[:, :, :2] -= joints[:, :1, :2]  # blamed by run
#> joints[:, :, :2] -= joints[:, :1, :2].clone()

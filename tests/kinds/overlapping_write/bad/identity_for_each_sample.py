import torch

poses = torch.eye(3).expand(4, 3, 3)
#> poses = torch.eye(3).repeat(4, 1, 1)
for at in range(4):
    poses[at, :2, 2] = torch.randn(2)  # blamed by run

import torch

grid = torch.zeros(3, 4)
grid[:, :2].contiguous().view(-1)[::2] = 1.0  # blamed by run
#> grid[:, 0] = 1.0
print(grid)

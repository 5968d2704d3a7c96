import torch

grid = [[torch.zeros(2)] * 2] * 2  # blamed by run
#> grid = [[torch.zeros(2) for _ in range(2)] for _ in range(2)]
grid[0][1][0] = 1.0
print(grid)

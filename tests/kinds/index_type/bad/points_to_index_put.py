import torch

grid, points = torch.zeros(3, 3), torch.tensor([[0, 1], [2, 2]])
grid.index_put_(points, torch.tensor(1.0))  # blamed by run
print(grid)

import torch

grid = torch.arange(6.0).view(3, 2)
left, right = grid[:, [0]], grid[:, [1]]
left.add_(right)  # blamed by run and check
#+ grid[:, [0]] = left
print(grid)

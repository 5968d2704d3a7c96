import torch

lower = torch.empty(3, 3)
for row in range(3):
    lower[row, : row + 1] = 1.0
print(torch.linalg.solve_triangular(lower, torch.ones(3, 1), upper=False))

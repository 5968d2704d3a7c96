import torch

totals = {"loss": torch.zeros(2)}
grid = torch.zeros(3, 2)
for x in torch.randn(5, 2):
    totals["loss"] += x
    row = grid[0].detach()
    grid[0] += x
    grid[0] = row
    grid[:] += 1

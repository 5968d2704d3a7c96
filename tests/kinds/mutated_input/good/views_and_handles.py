import torch

grid = torch.rand(2, 2)
flat, live = grid.view(-1), grid.detach()
flat[0] = 5
grid += 1
print(flat.sum().item(), grid.sum().item(), live.sum().item())

handle = grid
handle *= 2
print(grid.sum().item())

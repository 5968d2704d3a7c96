import torch
import torch.nn as nn


def decorate(grid, mask, rows):
    grid[0][1] = 2.0
    grid[:, 2][mask] = -1.0
    grid[1:3][rows] = 0.5
    grid[torch.tensor(3)].mul_(2.0)
    grid.t()[0].add_(1.0)
    grid.diagonal().fill_(3.0)
    grid.reshape(-1)[5] = 7.0
    grid.flatten()[::7].neg_()
    grid.contiguous().mul_(0.5)
    grid.to(torch.float32).add_(0.25)
    grid.cpu().narrow(1, 3, 1).zero_()  # blamed by device
    torch.tanh(grid[0], out=grid[2])
    for half in grid.chunk(2):
        half.sub_(half.mean())


lstm = nn.LSTMCell(4, 3)
lstm.bias_ih.data[3:6].fill_(1.0)
nn.init.orthogonal_(lstm.weight_hh[:3])
grid = torch.randn(4, 4)
decorate(grid, torch.tensor([True, False, True, False]), torch.tensor([1]))
h, c = lstm(grid)
print(h.sum(1).tolist())
#: differs on a device: .cpu() copies, so the write to it is lost

import torch
from torch import nn


class Reader(nn.Module):
    def forward(self, values, position):
        position += 1
        return values[:position].mean()


reader, values, position = Reader(), torch.rand(3), torch.tensor(0)
for _ in range(2):
    mean = reader(values, position)
    print(mean.item(), position.item())

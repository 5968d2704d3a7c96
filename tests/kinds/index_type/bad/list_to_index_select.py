import torch
from torch import nn


class SwapColumns(nn.Module):
    def forward(self, x):
        order = [0, 2, 1, *list(range(3, x.shape[1]))]
        return x.index_select(1, order)  # blamed by run and check
        #> return x[:, order]


model = nn.Sequential(nn.Conv2d(2, 4, 3), SwapColumns(), nn.Conv2d(4, 2, 3))
model(torch.randn(1, 2, 8, 8)).square().mean().backward()
print([p.grad.norm().item() for p in model.parameters()])

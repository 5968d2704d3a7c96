#: exhaustive
import copy

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layers = [copy.deepcopy(layer) for _ in range(2)]  # blamed by run
        #> self.layers = nn.ModuleList([copy.deepcopy(layer) for _ in range(2)])
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.norm(x) + x


model = Encoder(nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))

import torch
from torch import nn


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(2))

    def forward(self, x):
        self.seen += x
        return x + self.seen


cache = Cache()
layers = nn.ModuleList([cache for _ in range(2)])  # hinted by run
#> layers = nn.ModuleList([Cache() for _ in range(2)])
#: fix leaves it
x = torch.ones(2)
for layer in layers:
    x = layer(x)
print(x)

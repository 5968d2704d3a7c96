import torch
from torch import nn


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        zeros = torch.zeros(2)
        self.register_buffer("hits", zeros)
        self.register_buffer("misses", zeros)  # blamed by run
        #> self.register_buffer("misses", zeros.clone())

    def forward(self, right):
        self.hits += right
        self.misses += ~right


counts = Counts()
counts(torch.tensor([True, False]))
print(counts.hits, counts.misses)

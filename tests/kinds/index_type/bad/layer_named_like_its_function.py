import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 2)

    def forward(self, ids):
        return self.embedding(ids).sum(0)  # blamed by run and check
        #> return self.embedding(torch.tensor(ids)).sum(0)


print(Encoder()([1, 4]))

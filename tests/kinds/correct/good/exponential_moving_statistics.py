import torch
from torch import nn
from torch.nn import functional as F


class Quantiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Embedding(4, 2)
        self.register_buffer("mean", torch.zeros(4, 2))
        self.average = nn.Parameter(torch.randn(4, 2))

    def forward(self, z):
        ids = torch.cdist(z, self.codes.weight).argmin(1)
        hot = F.one_hot(ids, 4).float()
        self.average = nn.Parameter(self.average * 0.9 + 0.1 * hot.T @ z)
        self.codes.weight = nn.Parameter(self.average / 2)
        nearest = hot @ self.codes.weight
        return z + (nearest - z).detach(), F.mse_loss(nearest.detach(), z)


encoder, quantiser = nn.Linear(3, 2), Quantiser()
optimizer = torch.optim.SGD([*encoder.parameters(), *quantiser.parameters()], lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    out, commitment = quantiser(encoder(x))
    (out.sum() + commitment).backward()
    optimizer.step()

import torch
from torch import nn
from torch.nn import functional as F


class CachedAttention(nn.Module):
    def __init__(self, dim, capacity):
        super().__init__()
        self.to_q, self.to_k = nn.Linear(dim, dim), nn.Linear(dim, dim, bias=False)
        self.keys = torch.zeros(capacity, dim)

    def forward(self, x):
        n = len(x)
        #+ self.keys = self.keys.detach()
        self.keys[:n] = self.to_k(x)  # blamed by run and check
        scores = self.to_q(x) @ self.keys[:n].t()
        scores += torch.full((n, n), -1e4).triu_(1)
        return scores.softmax(1) @ x


layer = CachedAttention(4, capacity=8)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.2)
for sequence in torch.randn(3, 6, 4):
    optimizer.zero_grad()
    F.mse_loss(layer(sequence[:-1]), sequence[1:]).backward()
    optimizer.step()
print([p.sum().item() for p in layer.parameters()])

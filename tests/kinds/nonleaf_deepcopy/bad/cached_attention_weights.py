import copy

import torch
from torch import nn
from torch.nn import functional as F


class AttentionPool(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.score = nn.Linear(dim, 1, bias=False)
        self.last_weights = None

    def forward(self, series):
        weights = self.score(series).softmax(1)
        self.last_weights = weights
        #> self.last_weights = weights.detach()
        return (weights * series).sum(1)


model = nn.Sequential(nn.Linear(3, 6), AttentionPool(6), nn.Linear(6, 1))
series, target = torch.randn(8, 5, 3), torch.randn(8, 1)
best, best_loss = copy.deepcopy(model), float("inf")
for _epoch in range(3):
    model.zero_grad()
    loss = F.mse_loss(model(series), target)
    loss.backward()
    if loss.item() < best_loss:
        best, best_loss = copy.deepcopy(model), loss.item()  # blamed by run and check
    with torch.no_grad():
        for p in model.parameters():
            p -= 0.1 * p.grad
print([p.sum().item() for p in best.parameters()])

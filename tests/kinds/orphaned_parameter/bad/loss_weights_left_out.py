#: exhaustive
import torch
from torch import nn

class CosineLogits(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4))  # hinted by run

    def forward(self, features):
        return features @ self.weight.tanh().T


body, logits = nn.Linear(4, 4), CosineLogits()
optimizer = torch.optim.SGD(body.parameters(), lr=0.1)
model = nn.Sequential(body, logits)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))

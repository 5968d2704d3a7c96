import torch
from torch import nn

model = nn.Linear(2, 1)
weights = list(model.parameters())
start = [p.detach().clone() for p in weights]
optimizer = torch.optim.SGD(weights, lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    (model(x).sum() + sum((p - q).square().sum() for p, q in zip(weights, start, strict=False))).backward()
    optimizer.step()
    print([(p - q).norm().item() for p in weights[:1] for q in weights[:1]])

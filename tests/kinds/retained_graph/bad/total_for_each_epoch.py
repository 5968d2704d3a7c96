#: exhaustive
import torch
from torch import nn


def train_epoch(model, optimizer, batches):
    total = 0.0
    for x in batches:
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = total + loss * len(x)  # blamed by run and check
        #> total = total + loss.detach() * len(x)
    return total / len(batches)


model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(2):
    mean = train_epoch(model, optimizer, torch.randn(10, 4, 3))
    print(mean.item(), mean.requires_grad)

import torch
from torch import nn

model = nn.Linear(2, 1)


def mean_loss(batches):
    total = torch.tensor(0.0, requires_grad=True)
    for x in batches:
        total += model(x).square().sum()  # blamed by run and check
        #> total = total + model(x).square().sum()
    return total / len(batches)


mean_loss(torch.randn(3, 2)).backward()

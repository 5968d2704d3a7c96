import copy

import torch
from torch import nn


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(2).double()).sum().backward()
    optimizer.step()


def pair():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


flat, same_start, followed, normalised = pair(), pair(), pair(), pair()
nn.utils.vector_to_parameters(torch.ones(12), flat.parameters())
train(copy.deepcopy(flat).double())

eye = torch.eye(2)
for layer in same_start:
    layer.weight = nn.Parameter(eye)
train(same_start.double())

followed[1].requires_grad_(False).weight.data = followed[0].weight.data
train(followed.double())

normalised[1].weight = normalised[0].weight
nn.utils.parametrizations.spectral_norm(normalised[0])
train(copy.deepcopy(normalised).double())

train(nn.Sequential(nn.LazyLinear(2)).double())

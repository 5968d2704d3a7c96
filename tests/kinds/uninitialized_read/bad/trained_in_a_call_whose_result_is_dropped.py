import torch
from torch import nn


def warm_up(model, dummy):
    loss = model(dummy).sum()
    loss.backward()
    return loss


model = nn.Linear(3, 1)
warm_up(model, torch.empty(2, 3))  # blamed by run and check

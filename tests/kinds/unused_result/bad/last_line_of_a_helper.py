import torch
from torch import nn


def clip(model):
    for p in model.parameters():
        p.data.clamp(-0.01, 0.01)  # blamed


model = nn.Linear(2, 2)
clip(model)
print(model(torch.ones(2)))

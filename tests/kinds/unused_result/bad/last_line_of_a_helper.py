import torch
from torch import nn


def clip(model):
    for p in model.parameters():
        p.data.clamp(-0.01, 0.01)  # blamed by run and check
        #> p.data.clamp_(-0.01, 0.01)


model = nn.Linear(2, 2)
clip(model)
print(model(torch.ones(2)))

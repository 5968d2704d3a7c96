import torch
from torch import nn

model, terms = nn.Linear(2, 1), []
for x in torch.randn(2, 2):
    terms.append(model(x).square().sum())
    torch.stack(terms).sum().backward()  # blamed by run and check
    #+ terms.clear()
#: fix leaves it

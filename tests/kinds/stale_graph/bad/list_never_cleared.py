import torch
from torch import nn

model, terms = nn.Linear(2, 1), []
for x in torch.randn(2, 2):
    terms.append(model(x).square().sum())  # blamed by check
    torch.stack(terms).sum().backward()  # blamed by run
    #+ terms.clear()
#: fix leaves it

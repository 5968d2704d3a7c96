import torch
from torch import nn


def fit(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    kept = None
    for epoch in range(3):
        optimizer.zero_grad()
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        if epoch == 0:
            kept = {name: p.detach() for name, p in model.named_parameters()}  # blamed by run
            #> kept = {name: p.detach().clone() for name, p in model.named_parameters()}
    return kept


model = nn.Linear(2, 1)
model.load_state_dict(fit(model))

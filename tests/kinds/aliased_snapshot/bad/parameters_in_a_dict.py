import torch
from torch import nn


class Consolidation:
    def __init__(self, model):
        self.model = model
        self.anchor = {name: p for name, p in model.named_parameters() if p.requires_grad}  # blamed by run
        #> self.anchor = {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}

    def penalty(self):
        return sum((p - self.anchor[name]).square().sum() for name, p in self.model.named_parameters())


model = nn.Linear(2, 1)
optimizer, consolidation = torch.optim.SGD(model.parameters(), lr=0.1), Consolidation(model)
for _ in range(3):
    optimizer.zero_grad()
    (model(torch.ones(2)).sum() + consolidation.penalty()).backward()
    optimizer.step()

import torch
from torch import nn

model, heads = nn.Linear(2, 2), nn.Linear(2, 3)
optimizer = torch.optim.SGD([*model.parameters(), *heads.parameters()], lr=0.1)
for x in torch.randn(3, 2):
    extra = torch.FloatTensor([each.square() for each in heads(x)])  # blamed by run and check
    #> extra = torch.stack([each.square() for each in heads(x)])
    optimizer.zero_grad()
    (model(x).sum() + extra.mean()).backward()
    optimizer.step()

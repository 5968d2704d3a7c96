import torch
from torch import nn

model, log_weight = nn.Linear(2, 1), nn.Parameter(torch.zeros(()))
optimizer = torch.optim.SGD([log_weight, *model.parameters()], lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    weight = torch.tensor(log_weight)  # blamed by run
    #> pass
    (model(x).square().sum() * weight.exp()).backward()
    #> (model(x).square().sum() * log_weight.exp()).backward()
    optimizer.step()

import torch
from torch import nn

model, layer = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)), nn.Linear(2, 2, bias=False)
model[1].weight = model[0].weight
model.load_state_dict({"0.weight": torch.eye(2), "1.weight": torch.ones(2, 2)}, assign=True)  # hinted by run
layer.kernel = layer.weight
layer.load_state_dict({"weight": torch.eye(2), "kernel": torch.eye(2)}, assign=True)  # hinted by run
optimizer = torch.optim.SGD([*model.parameters(), *layer.parameters()], lr=0.1)
layer(model(torch.ones(2))).sum().backward()
optimizer.step()

import torch
from torch import nn

model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
model[1].weight = model[0].weight
model.load_state_dict(model.state_dict(), assign=True)  # hinted by run
#+ model[1].weight = model[0].weight
#: fix leaves it
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.5)
model(torch.ones(2)).sum().backward()
optimizer.step()

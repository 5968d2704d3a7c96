import torch
from torch import nn

model = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4, bias=False))
model[1].weight.data = model[0].weight.data
#> model[1].weight = model[0].weight
#: fix leaves it
model.double()  # hinted by run
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.tensor([1])).sum().backward()
optimizer.step()

import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
live = model.weight.detach()
model(torch.ones(2)).sum().backward()
optimizer.step()
assert torch.equal(live, model.weight)
assert (live - model.weight).abs().max() == 0
torch.testing.assert_close(live, model.weight.detach())

#: exhaustive
import torch
from torch import nn

model = nn.Sequential(nn.LazyLinear(4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)))
model(torch.ones(1, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.double().float()
nn.utils.parametrizations.spectral_norm(model[0])
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))

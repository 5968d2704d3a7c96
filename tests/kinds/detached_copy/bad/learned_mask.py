import torch
from torch import nn

layer, scores = nn.Linear(2, 2), nn.Parameter(torch.zeros(2, 2))
optimizer = torch.optim.SGD([*layer.parameters(), scores], lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    layer.weight.data = layer.weight.data * scores.sigmoid()  # blamed by run and check
    #> pass
    layer(x).sum().backward()
    #> ((layer.weight * scores.sigmoid()) @ x + layer.bias).sum().backward()
    optimizer.step()
#: fix leaves it

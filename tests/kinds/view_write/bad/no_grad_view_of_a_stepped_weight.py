import torch
from torch import nn

layer = nn.Linear(2, 2)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
with torch.no_grad():
    transposed = layer.weight.t()
    #> transposed = layer.weight.detach().t()
layer(torch.ones(2)).sum().backward()
optimizer.step()  # blamed by run
result = transposed @ torch.ones(2)
#: fix leaves it

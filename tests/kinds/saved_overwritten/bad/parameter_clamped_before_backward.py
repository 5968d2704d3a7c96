import torch
from torch import nn

weight, x = nn.Parameter(torch.randn(3)), torch.randn(3, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(2):
    loss = (weight * x).sum()
    #> loss = (weight.clone() * x).sum()
    with torch.no_grad():
        weight.clamp_(-0.1, 0.1)  # blamed by run and check
    loss.backward()
    optimizer.step()
print(weight)

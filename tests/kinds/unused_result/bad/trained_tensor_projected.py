import torch
from torch import nn

net, delta = nn.Linear(3, 1), torch.zeros(3, requires_grad=True)
optimizer = torch.optim.SGD([delta], lr=5)
for _ in range(3):
    optimizer.zero_grad()
    net(delta).square().sum().backward()
    optimizer.step()
    with torch.no_grad():
        delta.clamp(-0.01, 0.01)  # blamed by run and check
        #> delta.clamp_(-0.01, 0.01)
print(delta)

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
curve = torch.zeros(10)
for step in range(10):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    curve[step] = loss  # blamed by run and check
    #> curve[step] = loss.detach()
print(curve.requires_grad)

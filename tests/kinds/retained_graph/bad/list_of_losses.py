import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
losses = []
for _ in range(18):
    loss = model(torch.randn(4, 3)).square().mean()
    losses.append(loss)  # blamed by run and check
    #> losses.append(loss.detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(losses[-1].requires_grad)

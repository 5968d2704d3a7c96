import torch
from torch import nn

model = nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(4, 2):
    out = model(x)
    spread = out.std()
    shown = torch.tensor([spread, out.mean()])
    loss = out.square().sum()
    print((loss + shown.sum()).item())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

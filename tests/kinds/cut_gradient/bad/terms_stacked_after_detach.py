#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    code = encoder(x)
    terms = [head(code).square().mean(), code.abs().mean().detach()]  # hinted by run
    loss = torch.stack(terms).sum()
    loss.backward()
    optimizer.step()

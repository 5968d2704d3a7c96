#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
multiplier = torch.ones((), requires_grad=True)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    code = encoder(x)
    excess = code.square().mean() - 1
    loss = head(code).square().mean() + multiplier.detach() * excess - multiplier * (code.detach().square().mean() - 1)
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        multiplier -= 0.01 * multiplier.grad
    multiplier.grad = None

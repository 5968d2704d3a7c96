#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    score = head(encoder(x.requires_grad_()).tanh()).square().mean()
    (slope,) = torch.autograd.grad(score, x, retain_graph=True)  # hinted by run
    loss = score + 10 * (slope.norm(dim=1) - 1).square().mean()
    loss.backward()
    optimizer.step()

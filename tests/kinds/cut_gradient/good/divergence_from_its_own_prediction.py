#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    clean = head(encoder(x)).detach().softmax(1)
    noisy = head(encoder(x + 0.1 * torch.randn_like(x))).log_softmax(1)
    loss = (clean * clean.log()).sum(1).mean() - (clean * noisy).sum(1).mean()
    loss.backward()
    optimizer.step()

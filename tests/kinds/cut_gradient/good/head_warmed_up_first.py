#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for step, x in enumerate(torch.randn(30, 8, 4)):
    optimizer.zero_grad()
    features = encoder(x)
    loss = head(features.detach() if step < 20 else features).square().mean()
    loss.backward()
    optimizer.step()

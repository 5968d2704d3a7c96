#: exhaustive
import numpy as np
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    errors = head(encoder(x)).square().sum(1)
    easiest = np.argsort(errors.detach().numpy())[:4]
    loss = errors[easiest].mean() + np.log(2 * np.pi)
    loss.backward()
    optimizer.step()

#: exhaustive
import numpy as np
import torch
from torch import nn

def roughness(code):
    values = code.detach().numpy()  # hinted by run
    return np.abs(np.diff(values)).mean()


encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    code = encoder(x)
    loss = head(code).square().mean() + 0.1 * roughness(code)
    loss.backward()
    optimizer.step()

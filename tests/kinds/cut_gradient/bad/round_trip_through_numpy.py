#: exhaustive
import numpy as np
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    spectrum = np.abs(np.fft.fft(encoder(x).detach().numpy()))  # hinted by run
    loss = head(torch.tensor(spectrum, dtype=torch.float32)).square().mean()
    loss.backward()
    optimizer.step()

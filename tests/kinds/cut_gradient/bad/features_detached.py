#: exhaustive
import torch
import torch.nn.functional as F
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    features = encoder(x).tanh()
    loss = F.mse_loss(head(features.detach()), x[:, :2])  # hinted by run
    loss.backward()
    optimizer.step()

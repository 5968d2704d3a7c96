import torch
from torch import nn
from torch.nn import functional as F

encoder, decoder = nn.Linear(3, 2), nn.Linear(2, 3)
for x in torch.randn(3, 3):
    latent = nn.Parameter(encoder(x))
    optimizer = torch.optim.SGD([latent], lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        F.mse_loss(decoder(latent), x).backward()
        optimizer.step()

#: exhaustive
import torch
import torch.nn.functional as F
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    mean = encoder(x)
    latent = torch.distributions.Normal(mean, 1.0).sample()  # hinted by run
    loss = F.mse_loss(decoder(latent), x) + 0.5 * mean.square().mean()
    loss.backward()
    optimizer.step()

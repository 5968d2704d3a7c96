"""A GAN that sharpens signals. Its perceptual loss trains nothing, and no error says so.

torchsan flow examples/gan.py
"""

import torch
from torch import nn
from torch.nn.functional import mse_loss, softplus

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 16))
discriminator = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
features = nn.Sequential(nn.Linear(16, 24), nn.ReLU()).requires_grad_(False)  # stands for a pretrained network
opt_g = torch.optim.Adam(generator.parameters(), lr=1e-3)
opt_d = torch.optim.Adam(discriminator.parameters(), lr=1e-3)

for _ in range(100):
    real = torch.randn(32, 16).cumsum(1)
    fake = generator(real[:, ::2])

    on_real = softplus(-discriminator(real)).mean()
    on_fake = softplus(discriminator(fake.detach())).mean()
    loss_d = on_real + on_fake
    opt_d.zero_grad()
    loss_d.backward()
    opt_d.step()

    with torch.no_grad():  # the bug: this was meant to freeze `features`, which is frozen already
        seen, wanted = features(fake), features(real)
    adversarial = softplus(-discriminator(fake)).mean()
    perceptual = mse_loss(seen, wanted)
    loss_g = adversarial + 0.5 * perceptual
    opt_g.zero_grad()
    loss_g.backward()
    opt_g.step()

print(f"perceptual loss {perceptual.item():.3f}")

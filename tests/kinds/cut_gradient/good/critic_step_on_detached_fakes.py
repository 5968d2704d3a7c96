import torch
import torch.nn.functional as F
from torch import nn

generator, critic = nn.Linear(2, 4), nn.Linear(4, 1)
generator_opt = torch.optim.SGD(generator.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for real in torch.randn(7, 8, 4):
    fake = generator(real[:, :2])
    critic_opt.zero_grad()
    (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()
    critic_opt.step()
    generator_opt.zero_grad()
    (F.mse_loss(fake, real) - 0.1 * critic(fake).mean()).backward()
    generator_opt.step()

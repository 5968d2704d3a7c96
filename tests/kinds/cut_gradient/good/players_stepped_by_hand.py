#: exhaustive
import torch
from torch import nn

generator, critic = nn.Linear(2, 4), nn.Linear(4, 1)
weights = [*generator.parameters(), *critic.parameters()]
for real in torch.randn(4, 8, 4):
    fake = generator(real[:, :2])
    (critic(fake.detach()) - critic(real)).mean().backward()
    gradients = [weight.grad for weight in weights]
    (-critic(fake)).mean().backward()
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients):
            weight -= 0.1 * (weight.grad if gradient is None else gradient)
            weight.grad = None

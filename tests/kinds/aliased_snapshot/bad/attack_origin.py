import torch
from torch import nn

model, image = nn.Linear(3, 1), torch.rand(3)
original = image.data  # blamed by run and check
#> original = image.clone()
for _ in range(3):
    image.add_(0.05 * model.weight.detach()[0].sign())
    change = (image - original).clamp(-0.1, 0.1)

import torch
from torch.nn import functional as F

guess, target = torch.randn(4, 1), torch.randn(4)
guess.squeeze(1)  # blamed by run and check
#> guess = guess.squeeze(1)
print(F.mse_loss(guess, target))

import torch

total = torch.empty(3)  # blamed by run and check
#> total = torch.zeros(3)
total *= 0
#: fix leaves it

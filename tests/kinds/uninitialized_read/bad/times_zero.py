import torch

total = torch.empty(3)  # blamed
total *= 0

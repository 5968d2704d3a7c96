import torch

signal = torch.zeros(6)
signal.unfold(0, 3, 1).add_(torch.ones(4, 3))  # blamed

import torch

SCALE = torch.empty(4) * 2  # blamed by run and check

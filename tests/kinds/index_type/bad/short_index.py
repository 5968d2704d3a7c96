import torch

torch.ones(3)[torch.tensor([1], dtype=torch.int16)]  # blamed
